"""Reads a folder of photos once. Its subfolders may name the splits, the sources and the classes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from zoneinfo import ZoneInfo

from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.collector import Collector, Found
from lookback.producers.datasets.dataset import Dataset
from lookback.producers.datasets.folder_labels import FolderLabels
from lookback.producers.datasets.folder_names import HOLDOUT_WORDS, split_name
from lookback.producers.datasets.folder_tree import Folder, give_roles, named, role_flag
from lookback.producers.datasets.leaving_out import Extra, find_extras, twin_suffix
from lookback.producers.injector.delays import is_recorded
from lookback.producers.label_formats.matching import Matcher
from lookback.producers.label_formats.rows import LabelFileRow
from lookback.producers.photos import natural_order, taken_at, top_folder

_WHY_LEFT_OUT = {
    "ignored": "by files.folders",
    "masks": "as masks",
    "mask files": "as masks of the photos beside them",
    "copy": "as a second copy",
}


def read_folder(top: Folder, settings: Settings, collector: Collector) -> Dataset:
    give_roles(top, settings.files.folders)
    others = {folder.id_of(name) for folder in top.tree() for name in folder.other_files}
    extras = list(find_extras(top))
    rows: Sequence[LabelFileRow]
    if settings.labels:
        rows = collector.read_labels(settings.labels)
        _leave_out(extras, collector, are_in_the_way=_are_in_the_way(extras, top, rows))
        held_out = set(_held_out(top, False))
        if not held_out and (test := next(filter(_is_named_test, top.tree()), None)):
            collector.notes.append(f"{test.id} is in the stream. To hold it out, add {test.flag('holdout')}")
        sources = {folder: top_folder(f"{folder.id}/") or None for folder in top.tree()}
        has_class_folders, holdout_flags = False, ""
    else:
        _leave_out(extras, collector, are_in_the_way=True)
        labels = FolderLabels(top, settings, collector)
        rows, held_out, sources = labels.rows, labels.held_out, labels.sources
        has_class_folders, holdout_flags = labels.has_class_folders, labels.holdout_flags
        others -= labels.files_read
    if suffix := twin_suffix(top):
        heading = "Photos that lie beside one with the same name, as a mask or a copy would"
        collector.data_warnings.add(heading, f"*{suffix} (to leave them out, add {role_flag(f'*{suffix}', 'ignore')})")
    if others:
        collector.notes.append(f"Passing over files that are not photos: {len(others):,}, such as {min(others)!r}")
    clock, has_sources = settings.files.photo_time, settings.files.source_folders
    wants_times = is_recorded(settings) or (clock is not None and settings.order == "recorded")
    zone = ZoneInfo(settings.files.timezone)
    taken, modified = {}, {}
    photos = [(folder.id_of(name), folder, name) for folder in sources for name in folder.photos]
    photos.sort(key=lambda photo: (natural_order(photo[0]), photo[1].path, photo[2]))
    for id_, folder, name in photos:
        path, source = folder.path / name, sources[folder] if has_sources else None
        if has_sources and source is None:
            collector.data_warnings.add("Photos outside the sources' folders, which have no source", id_)
        data = collector.add(Found(id_, id_, source, in_test=id_ in held_out), path)
        if data and wants_times:
            modified[id_] = path.stat().st_mtime_ns // 1000
            taken[id_] = None if clock == "modified" else taken_at(data, zone)
    if wants_times:
        collector.times |= _chosen_times(taken, modified, clock, collector.notes)
    return replace(collector.finish(rows), has_class_folders=has_class_folders, holdout_flags=holdout_flags)


def _leave_out(extras: Iterable[Extra], collector: Collector, are_in_the_way: bool) -> None:
    """Masks and copies that do no harm stay, so that a stored run with a label file still resumes."""
    left_out = defaultdict(list)
    for extra in extras:
        folder = extra.folder
        if extra.kind == "ignored" or (are_in_the_way and extra.kind in _WHY_LEFT_OUT):
            extra.remove()
            left_out[extra.kind].append(folder)
        elif extra.kind != "mask files":
            heading = f"Folders that may hold {'a second copy' if extra.kind == 'copy' else 'masks'}, and are kept"
            remedy = f"to leave it out, add {folder.flag('ignore')}; to keep it, {folder.flag('class')}"
            collector.data_warnings.add(heading, f"{folder.id} ({remedy})")
    for kind, folders in left_out.items():
        count = sum(folder.count() for folder in folders)
        can_keep = kind != "ignored" and folders[0].id
        remedy = f". To keep a folder whole as a class, add {folders[0].flag('class')}" if can_keep else ""
        collector.notes.append(f"Left out {_WHY_LEFT_OUT[kind]}: {count:,} in {named(folders)}{remedy}")


def _are_in_the_way(extras: Sequence[Extra], top: Folder, rows: Iterable[LabelFileRow]) -> bool:
    """Whether a label's name fits both a photo and its mask or copy."""
    folders = [folder for extra in extras if extra.kind != "ignored" for folder in extra.folder.tree()]
    if not (doubted := {id_ for folder in folders for id_ in folder.ids()}):
        return False
    matcher = Matcher()
    for folder in top.tree():
        for id_ in folder.ids():
            matcher.add(id_)
    fits = (matcher.candidates(row.name, row.from_studio) for row in rows)
    return any(len(ids) > 1 and not doubted.isdisjoint(ids) for ids in fits)


def _is_named_test(folder: Folder) -> bool:
    return not folder.role and (name := split_name(folder.name)) is not None and name.word in HOLDOUT_WORDS


def _held_out(folder: Folder, is_held: bool) -> Iterator[str]:
    is_held = folder.role == "holdout" or (is_held and folder.role != "stream")
    yield from folder.ids() if is_held else ()
    for child in folder.children:
        yield from _held_out(child, is_held)


def _chosen_times(
    taken: dict[str, int | None], modified: dict[str, int], clock: str | None, notes: list[str]
) -> dict[str, int | None]:
    """The photos' times, all from EXIF or all from the files. A file's own time is often when it was copied."""
    undated = [id_ for id_, time in taken.items() if time is None]
    if clock == "modified" or (clock is None and len(undated) == len(taken)):
        notes.append("Each photo's time is when its file was last changed")
        return dict(modified)
    if undated:
        raise LookbackError(
            f"{len(undated):,} of the {len(taken):,} photos do not say when they were taken, such as {undated[0]!r}. "
            "Add --set files.photo_time=modified to use the files' own times, or give --data a manifest with times."
        )
    notes.append("Each photo's time is when it was taken, by its EXIF data")
    return taken
