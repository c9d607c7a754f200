"""Writes images from the queue as tasks that Label Studio imports."""

import base64
from typing import Any

from lookback.core.asking.listing import Offer
from lookback.core.asking.public import public_fields
from lookback.producers.label_formats.label_studio import KEY_FIELD, key_of

PICTURE_SIDE = 768
"""A task holds its picture, so that Label Studio needs no way to reach it. Webhooks and exports then hold it too."""


def studio_task(offer: Offer, jpeg: bytes, control: str | None) -> dict[str, Any]:
    """`control` names the project's `<Choices>`, if that is not the stock template's."""
    fields = public_fields(offer)
    data = {
        "image": f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}",
        KEY_FIELD: key_of(offer.id),
        "lookback_id": offer.id.replace("\0", "\ufffd"),  # Label Studio's PostgreSQL cannot store that character.
        **{f"lookback_{name}": fields[name] or "" for name in ("reason", "source", "label")},
    }
    if fields["predicted"] is None:
        return {"data": data}
    choice = {"from_name": control or "choice", "to_name": "image", "type": "choices"}
    # A project fills in the predictions of one model version only, so that must never change.
    prediction = {"model_version": "lookback", "result": [choice | {"value": {"choices": [fields["predicted"]]}}]}
    return {"data": data, "predictions": [prediction | {"score": fields["confidence"]}]}
