"""Every setting, with its default and meaning. Validated once, frozen, and passed down."""

import contextlib
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from lookback.core.object_names import as_prefix, is_uri, uri_in
from lookback.core.settings.alerts import AlertSettings
from lookback.core.settings.ask import AskSettings
from lookback.core.settings.files import ColumnSettings, FileSettings
from lookback.core.settings.kafka import SECRETS, KafkaName, KafkaSettings
from lookback.core.settings.kafka import Group as Group
from lookback.core.settings.kafka import Topic as Topic
from lookback.core.settings.model import DecisionSettings, ModelSettings
from lookback.core.settings.monitor import MonitorSettings, SnapshotSettings
from lookback.core.settings.objects import ObjectSettings
from lookback.core.settings.scale import EncoderSettings, OverloadSettings
from lookback.core.settings.section import Duration, DurationOrAuto, Section, UserPath
from lookback.core.settings.serve import ServeSettings
from lookback.core.times import LONGEST, SECOND, parse_duration, parse_rate


def _rate(text: str) -> str:
    parse_rate(text, SECOND)
    return text


PAPER_HALF_LIFE = "69.3147"
"""The half-life, in ticks, that the paper's k = 0.01 gives."""


LIVE_WAIT = "90d"
"""What `wait = "auto"` means in a live run."""


class TaskSettings(Section):
    size: int = Field(default=2, ge=1)
    """Classes per task under `--order tasks`."""
    classes: list[list[str]] | None = None
    """The classes of each task, by name. Default: the paper's order for ten classes, else the data's own."""
    evaluations: int = Field(default=5, ge=1)
    """Evenly spaced holdout evaluations per task."""


class RecurringSettings(Section):
    every: Duration = "94"
    """How long a mix of classes lasts under `--order recurring`: at most a fifth of the stream."""
    evenness: float = Field(default=0.2, ge=0.01)
    """The parameter of the Dirichlet distribution of mixes. The lower, the more a few classes dominate."""


class EdrSettings(Section):
    half_life: DurationOrAuto = "auto"
    """The age at which an example's weight has halved. `auto` follows the delays observed."""
    utility: Literal["loss", "margin"] = "loss"
    """What makes an example useful: the loss of its prediction, or how narrow or wrong its margin was."""


class PoolSettings(Section):
    size: int = Field(default=4096, ge=1)
    """Labeled examples that may wait for an update."""
    keep: bool = True
    """Whether examples not chosen in the tick of their label stay for later ticks."""


class ReservoirSettings(Section):
    size: int = Field(default=128, ge=0)
    """Past examples kept for replay in a run that does not learn from an archive. 0 turns replay off in any run."""
    offer: Literal["strategy", "labeled", "trained"] = "strategy"
    """Which examples are offered to the reservoir: all labeled ones, those trained on, or as the strategy prefers."""
    balanced: bool = True
    """Replay every class equally often, instead of by its share of the labels."""


class ArchiveSettings(Section):
    size: ByteSize = Field(default=ByteSize(20_000_000_000), ge=0, lt=2**62)
    """The most bytes of labeled images to keep, as in `20GB`. With 0 there is no archive, and a label is used once."""
    passes: int = Field(default=12, ge=0, le=10_000)
    """How many archived examples a network may rehearse for each new label, if the budget allows."""
    learn_in_replay: bool = True
    """Whether a replay learns from its archive, or only writes it. A live run always learns from it."""


class OutputSettings(Section):
    selections: bool = False
    """Also write the `selections` table: what each update chose."""
    window: Duration = "10"
    """The span of one row of `metrics`."""
    checkpoint: DurationOrAuto = "auto"
    """Time between checkpoints. Rows appear at each. `auto` is 5 s, with a live run's model saved less often."""
    keep: Duration | None = None
    """Drop a live run's rows once they are this old, as in `400d`. By default the tables keep them for good."""
    thumbnails: bool = True
    """Keep small copies of the last few images and mistakes in the run folder, for the dashboard."""


class Settings(Section):
    preset: str | None = None
    """A named set of settings, which all other sources override."""
    data: str = Field(default="sample", min_length=1)
    """`sample`, `mnist`, `fashion-mnist`, `cifar10`, a folder, an `s3://` prefix, a manifest or `file.py:function`."""
    labels: UserPath | None = None
    """A label file, local or under `s3://`, joined to the images by id."""
    watch: bool = False
    """Keep reading `data` and `labels` as they change. This makes the run live."""
    limit: int | None = Field(default=None, ge=1)
    """Replay only this many images, drawn at random."""
    holdout: float = Field(default=0, ge=0, lt=1)
    """The share of images to hold out for scoring, from data that has no test split."""
    order: Literal["shuffled", "tasks", "recurring", "recorded"] = "shuffled"
    """The order of a replay: random, a few classes at a time, in mixes that jump, or as stored."""
    wrong_labels: float = Field(default=0, ge=0, le=1)
    """The share of a replay's labels that name another class. The `truth` table keeps the right one."""
    batch: int = Field(default=32, ge=1)
    """Images per tick in a replay, and examples from the pool per update."""
    delay: str = "exponential:mean=2s"
    """The delay model and its parameters."""
    delay_options: dict[str, Any] = {}
    """Parameters that override those written in `delay`."""
    strategy: str = "edr"
    """How an update chooses from the pool."""
    strategy_options: dict[str, Any] = {}
    """Parameters that override those written in `strategy`."""
    budget: Annotated[str, AfterValidator(_rate)] = "1"
    """Updates per tick (`1`, `0.25`) or per unit of time (`20/s`)."""
    carry_over: bool = True
    """Whether one unused update may be spent in a later tick, on top of that tick's own."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Fixes the order, the delays, the first weights and every draw."""
    tick: Duration = "100ms"
    """The span of event time in one tick."""
    wait: DurationOrAuto = "auto"
    """How long an image and its label wait for each other. `auto` is 90 days of running time, or a whole replay."""
    live: bool = False
    """Take images and labels from outside as they come, instead of a replay."""
    speed: float | None = Field(default=None, gt=0)
    """Pace a replay at this multiple of real time. Default: full speed."""
    out: UserPath | None = None
    """The run folder. Default: a folder under `runs`, named after the settings."""
    broker: str | None = Field(default=None, pattern=r"^(local|[\w.\[\]:-]+:\d+(,[\w.\[\]:-]+:\d+)*)$")
    """`local`, or `HOST:PORT` (several may be joined by commas). Default: no Kafka, one process."""
    name: KafkaName = "lookback"
    """The prefix of topics and groups."""
    partitions: int | None = Field(default=None, ge=1, le=1024)
    """Partitions of each topic that Lookback creates, and so the most join workers. Default: 4."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where networks run. `auto` takes a GPU, if there is one, for `cnn`, a pretrained network or your own."""
    threads: int | None = Field(default=None, ge=1, le=1024)
    """Torch's threads. Default: every core for `cnn`, a pretrained network or your own; else one, as in a sweep."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least serious message that is logged."""
    log_format: Literal["text", "json"] = "text"
    """With `json`, each line on standard error is one object: `time`, `level`, `stage` and `message`."""

    columns: ColumnSettings = ColumnSettings()
    files: FileSettings = FileSettings()
    tasks: TaskSettings = TaskSettings()
    recurring: RecurringSettings = RecurringSettings()
    edr: EdrSettings = EdrSettings()
    pool: PoolSettings = PoolSettings()
    reservoir: ReservoirSettings = ReservoirSettings()
    archive: ArchiveSettings = ArchiveSettings()
    model: ModelSettings = ModelSettings()
    decision: DecisionSettings = DecisionSettings()
    output: OutputSettings = OutputSettings()
    snapshots: SnapshotSettings = SnapshotSettings()
    monitor: MonitorSettings = MonitorSettings()
    alerts: AlertSettings = AlertSettings()
    ask: AskSettings = AskSettings()
    encoders: EncoderSettings = EncoderSettings()
    overload: OverloadSettings = OverloadSettings()
    kafka: KafkaSettings = KafkaSettings()
    serve: ServeSettings = ServeSettings()
    objects: ObjectSettings = ObjectSettings()

    @model_validator(mode="before")
    @classmethod
    def _watching_is_live(cls, given: Any) -> Any:
        with contextlib.suppress(ValidationError):  # The field then reports it, by its name.
            if isinstance(given, dict) and TypeAdapter(bool).validate_python(given.get("watch", False)):
                return given | {"live": True}
        return given

    @field_validator("data", mode="before")
    @classmethod
    def _path_as_text(cls, data: Any) -> Any:
        return as_prefix(data) if is_uri(data) else str(data) if isinstance(data, Path) else data

    @field_validator("labels")
    @classmethod
    def _is_plain_name(cls, labels: Path | None) -> Path | None:
        if uri := uri_in(labels):
            as_prefix(uri)
        return labels

    @field_validator("tick")
    @classmethod
    def _has_unit(cls, tick: str) -> str:
        if parse_duration(tick, 0) < SECOND // 1000:
            raise ValueError("needs a unit, as in 100ms, and must be at least 1ms")
        return tick

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        for text in self._durations():  # A count of ticks may be too long only with this tick.
            self.duration(text)
        if self.kafka.retention and self.wait != "auto" and self.duration(self.kafka.retention) <= self.wait_length:
            raise ValueError(f"kafka.retention must be longer than the wait of {self.wait}")
        if self.kafka.start == "latest" and not self.live:
            raise ValueError("a replay reads its topics whole; drop kafka.start or add --live")
        if self.encoders.count and self.model.preprocess:
            raise ValueError("encoder workers run none of your code, so drop --encoders or model.preprocess")
        if self.ask.share and (self.live or self.broker):
            raise ValueError("--ask is for a replay with no --broker. In a live run, use `lookback queue` or `review`")
        if self.ask.share and not self.ask.size:
            raise ValueError("--ask needs a queue, so raise ask.size")
        return self

    @property
    def watches_in_process(self) -> bool:
        return self.watch and not self.broker

    @property
    def labels_uri(self) -> str | None:
        return uri_in(self.labels)

    @property
    def allowed_prefixes(self) -> list[str]:
        """Where in object storage a record may point."""
        return [
            *(self.objects.allow or ()),
            *filter(is_uri, (self.data, self.labels_uri or "", self.objects.uploads or "")),
        ]

    @property
    def learns_from_archive(self) -> bool:
        return self.archive.size > 0 and (self.live or self.archive.learn_in_replay)

    @property
    def wait_length(self) -> int:
        if self.wait == "auto":
            return self.duration(LIVE_WAIT) if self.live else LONGEST
        return self.duration(self.wait)

    @property
    def tick_length(self) -> int:
        return parse_duration(self.tick, 0)

    @property
    def updates_per_tick(self) -> Fraction:
        return parse_rate(self.budget, self.tick_length)

    @property
    def checkpoint_length(self) -> int:
        return self.duration("5s" if self.output.checkpoint == "auto" else self.output.checkpoint)

    @property
    def snapshot_length(self) -> int:
        return self.duration("10s" if self.snapshots.every == "auto" else self.snapshots.every)

    def duration(self, text: str) -> int:
        """One of these settings' durations, in microseconds."""
        return parse_duration(text, self.tick_length)

    def seconds(self, text: str) -> float:
        return self.duration(text) / SECOND

    def topic(self, topic: Topic) -> str:
        return self.kafka.topics.get(topic, f"{self.name}.{topic}")

    def group(self, group: Group) -> str:
        return self.kafka.groups.get(group, f"{self.name}.{group}")

    def without_secrets(self) -> dict[str, Any]:
        secrets = {"kafka": set(SECRETS), "serve": {"token"}, "alerts": {"webhook"}}
        return self.model_dump(mode="json", exclude=secrets | {"objects": {"access_key", "secret_key"}})
