"""Turns the body of a Label Studio webhook, or a JSON export, into changes to its annotations."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

from lookback.core.errors import LookbackError
from lookback.core.events import MAX_ID_BYTES
from lookback.core.settings.files import ColumnSettings
from lookback.producers.http.studio_store import Annotation, Changes, Task
from lookback.producers.label_formats.label_studio import (
    ID_FIELDS,
    annotations_of,
    changed_at,
    chosen_class,
    image_name,
    name_in_url,
    objects,
)

_WRITES = ("ANNOTATION_CREATED", "ANNOTATION_UPDATED", "ANNOTATIONS_CREATED")
_DELETES = ("ANNOTATIONS_DELETED", "ANNOTATION_DELETED")
_UPLOAD = re.compile(r"upload/\d+/[0-9a-f]{8}-")

Pair = tuple[Mapping[str, Any], Mapping[str, Any]]


def read_webhook(body: object, columns: ColumnSettings, now: int) -> tuple[Changes, list[str]]:
    """The changes, and a message for each annotation that cannot be used. Other actions change nothing."""
    if not isinstance(body, dict) or not isinstance(action := body.get("action"), str):
        raise LookbackError('This is not a webhook of Label Studio: it has no "action". Other labels go to /labels.')
    if action == "TASKS_CREATED":
        return Changes(tasks=_tasks(_listed(body.get("tasks", []), "The tasks"), columns, now)), []
    if action == "TASKS_DELETED":
        tasks = _listed(body.get("tasks", []), "The tasks")
        return Changes(deleted_tasks=[str(task["id"]) for task in tasks if "id" in task]), []
    if action not in (*_WRITES, *_DELETES):
        return Changes(), []
    given = body.get("annotations", body.get("annotation"))
    if given is None or (action in _WRITES and "task" not in body):
        raise LookbackError(
            f'This {action} lacks its annotation or task. Turn on "Send payload" in the settings of the webhook.'
        )
    annotations = _listed(given, "The annotations")
    if action in _DELETES:
        return Changes(deleted=[_id(annotation) for annotation in annotations]), []
    tasks = _listed(body["task"], "The tasks")
    if len(tasks) != len(annotations):
        raise LookbackError(f"This {action} has {len(annotations)} annotations and {len(tasks)} tasks, not one each.")
    found, problems = _read(zip(annotations, tasks, strict=True), columns, now)
    return Changes(found, tasks=_tasks(tasks, columns, now)), problems


def read_export(body: object, columns: ColumnSettings, now: int) -> tuple[Changes, list[str]]:
    """As `read_webhook`. An annotation that its task no longer lists has been deleted."""
    pairs: list[Pair] = []
    whole = []
    for task in (tasks := objects(body, "A JSON export")):
        if "data" not in task:
            raise LookbackError('A task has no "data". Export as JSON, not as JSON-MIN.')
        place = f"task {task.get('id', '?')}"
        pairs += [(annotation, task) for annotation in annotations_of(task, place)]
        if "id" in task and "annotations" in task and (as_of := changed_at(task, place)):
            whole.append((str(task["id"]), as_of))
    found, problems = _read(pairs, columns, now)
    return Changes(found, whole_tasks=whole, tasks=_tasks(tasks, columns, now)), problems


def _read(pairs: Iterable[Pair], columns: ColumnSettings, now: int) -> tuple[list[Annotation], list[str]]:
    found, problems = [], []
    for annotation, task in pairs:
        place = f"task {task.get('id', '?')}, annotation {annotation.get('id', '?')}"
        try:
            name, upload = _image(task, place, columns)
            label, time = chosen_class(annotation, place, columns), changed_at(annotation, place) or now
            number = str(task["id"]) if "id" in task else None
            found.append(Annotation(_id(annotation), number, name, upload, label, time))
            if label is None and annotation.get("result") and not annotation.get("was_cancelled"):
                control = f" named {columns.label!r}" if columns.label else ""
                problems.append(
                    f"There is no class in {place}. Give the whole image a choice from a <Choices> control{control}."
                )
        except LookbackError as error:
            problems.append(str(error))
    return found, list(dict.fromkeys(problems))


def _tasks(tasks: Iterable[Mapping[str, Any]], columns: ColumnSettings, now: int) -> list[Task]:
    found = []
    for task in tasks:
        with contextlib.suppress(LookbackError, KeyError):  # A bad task is reported once it is annotated.
            found.append(Task(str(task["id"]), *_image(task, "", columns), changed_at(task, "") or now))
    return found


def _image(task: Mapping[str, Any], place: str, columns: ColumnSettings) -> tuple[str, str | None]:
    """The image's name. If that is only an upload's file name, also the prefix that identifies the upload."""
    name = image_name(task.get("data"), place, columns)
    if not 0 < len(name.encode()) <= MAX_ID_BYTES:
        raise LookbackError(f"The image of {place} has no name, or too long a one. Give the task an image_id.")
    texts = [str(value).strip() for value in task["data"].values()]
    uploads = (found[0] for text in texts if (found := _UPLOAD.search(unquote(text))) and name_in_url(text) == name)
    own_id = any(str(task["data"].get(key)).strip() == name for key in (columns.id, *ID_FIELDS))
    return name, None if own_id else next(uploads, None)


def _listed(value: object, what: str) -> list[dict[str, Any]]:
    return objects([value] if isinstance(value, dict) else value, what)


def _id(annotation: Mapping[str, Any]) -> str:
    if not isinstance(id_ := annotation.get("id"), str | int):
        raise LookbackError('An annotation has no "id". Send what Label Studio wrote, unchanged.')
    return str(id_)
