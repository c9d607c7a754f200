"""An offer as the command and the HTTP route give it out."""

from typing import Any

from lookback.core.asking.listing import Offer
from lookback.core.times import format_time


def public_fields(offer: Offer) -> dict[str, Any]:
    """An audit comes without anything that would suggest a class."""
    is_blind = offer.reason == "audit"
    return {
        "id": offer.id,
        "reason": offer.reason,
        "predicted": None if is_blind else offer.predicted,
        "confidence": None if is_blind else offer.confidence,
        "label": offer.label,
        "source": offer.source,
        "time": None if offer.time is None else format_time(offer.time),
        "similar": []
        if is_blind
        else [dict(zip(("id", "label", "similarity"), one, strict=True)) for one in offer.similar],
    }
