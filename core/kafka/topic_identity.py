"""What a run's topics show of its settings, for a stage that is started apart from the run folder."""

import json
import threading

from lookback.core.errors import LookbackError
from lookback.core.kafka.cluster import Cluster, TopicInfo
from lookback.core.kafka.watermarks import await_header
from lookback.core.settings.defaults import added_settings
from lookback.core.settings.identity import Identity, settings_identity
from lookback.core.settings.loading import settings_from, values_in_edition
from lookback.core.settings.schema import Group, Settings


def topic_identity(settings: Settings, group: Group, stop: threading.Event) -> Identity:
    """A replay's whole identity, or the `wait` of a live run's join. Empty if the run has not begun."""
    cluster, name = Cluster(settings, stop), settings.topic("images")
    if not (images := cluster.topics([name]).get(name)):
        return {}
    if not settings.live:
        if not any(cluster.end_offsets(images.partitions).values()):
            return {}
        return added_settings() | await_header(cluster, group, images, {"live": False}).identity
    return live_identity(cluster, images)


def live_identity(cluster: Cluster, images: TopicInfo) -> Identity:
    """The `wait` of a live run's join, if it has begun and this stage may ask."""
    try:
        return {"wait": wait} if (wait := noted_wait(cluster, images)) else {}
    except LookbackError:  # A source may have a login of its own, with no rights to the join's group.
        return {}


def noted_wait(cluster: Cluster, images: TopicInfo) -> str | None:
    """The `wait` that a live run's join has noted with its offsets. None if it has committed none."""
    committed = cluster.committed(cluster.settings.group("join"), images.partitions).values()
    if not (notes := [json.loads(found.note) for found in committed if found.note.startswith("{")]):
        return None
    first_default = settings_identity(settings_from({}, values_in_edition({}, 0)))["wait"]
    return str(next((note["wait"] for note in notes if "wait" in note), first_default))  # Format 1 noted none.
