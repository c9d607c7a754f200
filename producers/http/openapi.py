"""The OpenAPI description of the HTTP intake."""

from importlib.metadata import version
from typing import Any

from pydantic.json_schema import models_json_schema

from lookback.core.settings.serve import ServeSettings
from lookback.producers.http import messages

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"
_MODELS = (
    messages.NewLabel,
    messages.ImageState,
    messages.PredictionPage,
    messages.LabelsTaken,
    messages.HandedOut,
    messages.StudioTaken,
    messages.WebhookTaken,
    messages.Health,
    messages.Refusal,
)
_REFUSALS = {
    400: "The request is malformed, or its cursor is not one of this run's.",
    401: "The token is missing or wrong.",
    403: "There is no token, and the request comes from a web page or names another host.",
    404: "No such image is known, or the run keeps no such picture or no queue.",
    408: "The body came too slowly.",
    409: "The id came before, with other bytes or from another source.",
    413: "The body has too many bytes or labels, or the image too many pixels.",
    415: "The body is compressed.",
    422: "The image or an annotation cannot be used.",
    503: "The broker or object storage has not confirmed it, the server is busy, or no queue is ready. Send it again.",
}
_POSTING = (400, 408, 413, 415, 503)


def describe(settings: ServeSettings) -> Json:
    file = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": {"image": file}, "required": ["image"]}
    label = _schema("NewLabel")
    labels = {"oneOf": [label, {"type": "array", "items": label, "maxItems": messages.MAX_LABELS}]}
    id_ = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
    predicted = {200: ("ImageState", "The image has its prediction.")}
    pending = {202: ("ImageState", "The broker has the image; the prediction is still to come.")}
    page = {200: ("PredictionPage", "The predictions after the cursor, which may be none.")}
    studio = {200: ("StudioTaken", "The broker has every label that follows.")}
    webhook = {
        200: ("WebhookTaken", "The broker has every label that follows."),
        202: ("WebhookTaken", "The webhook is stored, and its labels will be sent when the broker answers."),
    }
    handed_out = {200: ("HandedOut", "Nobody else gets these images until `ask.lapse` has passed, unless you peeked.")}
    picture = _operation("getPicture", "Fetch the picture of an image from the queue", {}, (400, 404, 503))
    picture["responses"]["200"] = {"description": "The picture.", "content": {"image/jpeg": {"schema": file}}}
    paths = {
        "/images": {
            "post": _operation("sendImage", "Send an image", predicted | pending, (*_POSTING, 409, 422))
            | {"parameters": _query(messages.ImageQuery)}
            | _body({"application/octet-stream": file, "image/*": file, "multipart/form-data": form})
        },
        "/predictions": {
            "get": _operation("listPredictions", "Page through all predictions, or poll for new ones", page, (400, 503))
            | {"parameters": _query(messages.PageQuery)}
        },
        "/predictions/{id}": {
            "get": _operation("getPrediction", "Read an image's prediction", predicted | pending, (400, 404, 409, 422))
            | {"parameters": [id_, *_query(messages.WaitQuery)]}
        },
        "/labels": {
            "post": _operation("sendLabels", "Send labels", {200: ("LabelsTaken", "The broker has all.")}, _POSTING)
            | _body({"application/json": labels})
        },
        "/queue": {
            "post": _operation("takeFromQueue", "Take the images to label next", handed_out, (*_POSTING, 404))
            | {"parameters": _query(messages.QueueQuery)}
        },
        "/pictures/{id}": {"get": picture | {"parameters": [id_]}},
        "/label-studio/webhook": {
            "post": _operation("receiveWebhook", "Receive a webhook of Label Studio", webhook, _POSTING)
            | _body({"application/json": {"type": "object", "required": ["action"]}})
        },
        "/label-studio/export": {
            "post": _operation("importExport", "Catch up from Label Studio's JSON export", studio, (*_POSTING, 422))
            | _body({"application/json": {"type": "array", "items": {"type": "object", "required": ["data"]}}})
        },
        "/health": {
            "get": _operation("getHealth", "Ask whether the broker answers", {200: ("Health", "It does.")}, (503,))
            | {"security": []}
        },
    }
    schemas = models_json_schema([(model, "validation") for model in _MODELS], ref_template=_REFERENCE)[1]["$defs"]
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Lookback",
            "version": version("lookback-stream"),
            "description": f"Images and labels in, predictions out. A body has up to {settings.max_bytes:,} bytes.",
        },
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if settings.token else [],
    }


def _operation(name: str, summary: str, successes: dict[int, tuple[str, str]], refusals: tuple[int, ...]) -> Json:
    answers = successes | {status: ("Refusal", _REFUSALS[status]) for status in (401, 403, *refusals)}
    responses = {
        str(status): {"description": text, "content": {"application/json": {"schema": _schema(model)}}}
        for status, (model, text) in sorted(answers.items())
    }
    return {"operationId": name, "summary": summary, "responses": responses}


def _query(model: type[messages.Message]) -> list[Json]:
    return [
        {"name": name, "in": "query", "description": field.pop("description"), "schema": field.get("anyOf", [field])[0]}
        for name, field in model.model_json_schema()["properties"].items()
    ]


def _body(schemas: dict[str, Json]) -> Json:
    return {"requestBody": {"required": True, "content": {kind: {"schema": one} for kind, one in schemas.items()}}}


def _schema(model: str) -> Json:
    return {"$ref": _REFERENCE.format(model=model)}
