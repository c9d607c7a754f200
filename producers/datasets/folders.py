"""Reads a folder of photos once. Its subfolders may name the sources and, without a label file, the classes."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from zoneinfo import ZoneInfo

from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.collector import Collector, Found
from lookback.producers.datasets.dataset import Dataset
from lookback.producers.injector.delays import is_recorded
from lookback.producers.label_formats.files import LabelFileRow, read_labels
from lookback.producers.label_formats.warnings import DataWarnings
from lookback.producers.photos import is_hidden, is_photo, natural_order, photo_id, taken_at, top_folder
from lookback.producers.tables.cells import as_class

logger = logging.getLogger(__name__)

_TEST_FOLDERS = ("test", "val", "valid", "validation")
_SPLIT_FOLDERS = {"train", "training", "testing", *_TEST_FOLDERS}


def list_photos(folder: Path) -> list[PurePath]:
    """The paths under the folder, in the order of their ids."""
    files = list(_walk(folder, PurePath(), ()))
    photos, others = list(filter(is_photo, files)), list(itertools.filterfalse(is_photo, files))
    if photos and others:
        logger.info("Passing over files that are not photos: %s, such as %r", len(others), photo_id(min(others)))
    return sorted(photos, key=lambda relative: (natural_order(photo_id(relative)), relative))


def read_folder(folder: Path, photos: Sequence[PurePath], settings: Settings, collector: Collector) -> Dataset:
    has_sources, is_split = settings.files.source_folders, False
    rows: Sequence[LabelFileRow]
    if settings.labels:
        rows, test_folder = read_labels(settings.labels, settings, collector.data_warnings), None
    else:
        is_split = _is_split(photos)
        photos, rows, test_folder = _class_folders(folder, photos, is_split, has_sources, collector.data_warnings)
        if is_recorded(settings):
            raise LookbackError("Class folders do not say when each label came. Give --labels, or another --delay.")
    clock = settings.files.photo_time
    wants_times = is_recorded(settings) or (clock is not None and settings.order == "recorded")
    zone = ZoneInfo(settings.files.timezone)
    taken, modified = {}, {}
    for relative in photos:
        id_, path = photo_id(relative), folder / relative
        source = top_folder(id_.partition("/")[2] if is_split else id_) if has_sources else None
        if has_sources and source is None:
            collector.data_warnings.add("Photos outside the sources' folders, which have no source", id_)
        data = collector.add(Found(id_, id_, source, in_test=relative.parts[0] == test_folder), path)
        if data and wants_times:
            modified[id_] = path.stat().st_mtime_ns // 1000
            taken[id_] = None if clock == "modified" else taken_at(data, zone)
    if wants_times:
        collector.times |= _chosen_times(taken, modified, clock)
    return collector.finish(rows)


def _walk(folder: Path, relative: PurePath, above: tuple[Path, ...]) -> Iterator[PurePath]:
    """Links are followed, unless they form a loop."""
    here = folder / relative
    if (real := here.resolve()) in above:
        return
    try:
        entries = [(path.name, path.is_dir()) for path in here.iterdir() if not is_hidden(path.name)]
    except OSError as error:
        raise LookbackError(f"Cannot list {here}: {error.strerror}. Make it readable, or move it away.") from None
    for name, is_folder in entries:
        if is_folder:
            yield from _walk(folder, relative / name, (*above, real))
        else:
            yield relative / name


def _tops(photos: Sequence[PurePath]) -> dict[str, str]:
    """The top subfolders, by their names in lower case."""
    return {relative.parts[0].lower(): relative.parts[0] for relative in photos if len(relative.parts) > 1}


def _is_split(photos: Sequence[PurePath]) -> bool:
    tops = _tops(photos)
    return "train" in tops and tops.keys() <= {"train", *_TEST_FOLDERS}


def _class_folders(
    folder: Path, photos: Sequence[PurePath], is_split: bool, has_sources: bool, data_warnings: DataWarnings
) -> tuple[list[PurePath], list[LabelFileRow], str | None]:
    """The photos to use, their labels, and any subfolder of test images. The levels are split, source and class."""
    tops = _tops(photos)
    if has_sources and not is_split:
        _check_no_splits_near_sources(folder, photos)
    elif not is_split:
        _check_tops_are_classes(folder, photos, data_warnings)
    test = next((tops[name] for name in _TEST_FOLDERS if name in tops), None) if is_split else None
    unused = set(tops.values()) - {tops["train"], test} if is_split else set()
    for name in sorted(unused):
        data_warnings.add(f"Folders left out, as {test} is the holdout set", name)
    used, rows = [relative for relative in photos if relative.parts[0] not in unused], []
    for relative in used:
        id_ = photo_id(relative)
        if folders := id_.split("/")[is_split + has_sources : -1]:
            rows.append(LabelFileRow(id_, as_class(folders[0], id_), None, id_))
        else:
            heading = "Photos outside the class folders, which have no label (if those are no classes, add --labels)"
            data_warnings.add(heading, id_)
    if not rows and has_sources:
        raise LookbackError(
            f"{folder} has photos but no labels, since files.source_folders takes its subfolders for sources. "
            "Add --labels FILE, lay the photos out as CAMERA/CLASS/photo.jpg, or drop that setting."
        )
    if not rows:
        raise LookbackError(
            f"{folder} has photos but no labels. Add --labels FILE, or put the photos in one subfolder for each class."
        )
    levels = "sources, and the folders in those for classes" if has_sources else "classes"
    logger.info("Taking the subfolders for %s. If the labels are in a file, add --labels FILE", levels)
    return used, rows, test


def _check_no_splits_near_sources(folder: Path, photos: Sequence[PurePath]) -> None:
    for level, role in enumerate(("sources", "classes")):
        names = {relative.parts[level] for relative in photos if len(relative.parts) > level + 1}
        if len(splits := sorted(name for name in names if name.lower() in _SPLIT_FOLDERS)) > 1:
            raise LookbackError(
                f"In {folder}, the folders {' and '.join(splits)} would become {role}. With files.source_folders, "
                "lay the photos out as train/CAMERA/CLASS and test/CAMERA/CLASS, or as CAMERA/CLASS."
            )


def _check_tops_are_classes(folder: Path, photos: Sequence[PurePath], data_warnings: DataWarnings) -> None:
    tops = sorted({relative.parts[0] for relative in photos if len(relative.parts) > 1})
    if len(splits := [top for top in tops if top.lower() in _SPLIT_FOLDERS]) > 1:  # `train` alone may be a class.
        raise LookbackError(
            f"{folder} has the subfolders {', '.join(tops):.200}, and {' and '.join(splits)} would become classes. "
            "Leave only two, named train and test, or give --data the one that holds the classes."
        )
    tops_of: dict[str, set[str]] = defaultdict(set)
    for top, *below in (relative.parts for relative in photos if len(relative.parts) > 2):
        tops_of[below[0]].add(top)
    for name, sharing in tops_of.items():
        if len(sharing) > 1:
            heading = (
                "Subfolders that several classes share (if these are the classes, give --data one folder below, "
                "or with cameras above them add --set files.source_folders=true)"
            )
            data_warnings.add(heading, f"{name} is in {', '.join(sorted(sharing)):.200}")


def _chosen_times(taken: dict[str, int | None], modified: dict[str, int], clock: str | None) -> dict[str, int | None]:
    """The photos' times, all from EXIF or all from the files. A file's own time is often when it was copied."""
    undated = [id_ for id_, time in taken.items() if time is None]
    if clock == "modified" or (clock is None and len(undated) == len(taken)):
        logger.info("Each photo's time is when its file was last changed")
        return dict(modified)
    if undated:
        raise LookbackError(
            f"{len(undated):,} of the {len(taken):,} photos do not say when they were taken, such as {undated[0]!r}. "
            "Add --set files.photo_time=modified to use the files' own times, or give --data a manifest with times."
        )
    logger.info("Each photo's time is when it was taken, by its EXIF data")
    return taken
