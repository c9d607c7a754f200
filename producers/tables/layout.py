"""Works out which columns of a table hold what, where a name or a label is spread over several."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lookback.core.errors import LookbackError
from lookback.producers.photos import has_photo_suffix
from lookback.producers.tables.cells import as_mark, as_name, is_mark, is_no
from lookback.producers.tables.columns import FILE_NAMES, ID_NAMES, Column, choose, describe, listed, spelled
from lookback.producers.tables.delimited import SPACED, TO_THE_END
from lookback.producers.tables.table import MISSING, Table

_FOLDER_NAMES = "folder foldername subfolder directory dir dirname subdirectory subdir"
_NO_CLASS = ("unlabeled", "unlabelled")  # Roboflow's column for images that have none.


class Layout(NamedTuple):
    chosen: dict[str, str]
    """The column for each role that has one."""
    folders: list[str]
    """The columns that go before the image's name, to make its path."""
    classes: list[str]
    """If there is a column for each class, these. The role "label" then has none."""

    def describe(self, wanted: Mapping[str, Column]) -> str:
        parts = [describe(self.chosen, wanted)]
        parts += [f"{listed(self.folders)} for its folder"] if self.folders else []
        parts += [f"a column for each class: {listed(self.classes)}"] if self.classes else []
        return ", ".join(parts)

    def marked(self, cells: Iterable[Any], place: str) -> list[str]:
        """The classes that a row marks, given its cells under `classes`."""
        pairs = zip(self.classes, cells, strict=True)
        names = [name for name, cell in pairs if cell is not MISSING and as_mark(cell, place, name)]
        return [name for name in names if name.casefold() not in _NO_CLASS]

    def denies_all(self, cells: Sequence[Any]) -> bool:
        """Whether a row has zeros under `classes`, and no mark. A row that is left blank only waits for its label."""
        written = [cell for cell in cells if cell not in (MISSING, None, "")]
        return bool(self.classes and written) and all(map(is_no, written))


def find_layout(table: Table, wanted: Mapping[str, Column], needs_label: bool = True) -> Layout:
    """The first of `wanted` is the image's name, and one is the "label". Raises `LookbackError` rather than guess."""
    wanted = dict(wanted)
    role, header = next(iter(wanted)), table.header
    folders: list[str] = []
    if parts := wanted[role].several(header):
        *folders, file = parts
        wanted[role] = wanted[role]._replace(named=file)
    elif not table.has_header:
        wanted |= _by_position(table, wanted, role, needs_label)
    elif not wanted[role].named and (pair := _folder_and_file(table, wanted[role])):
        folders, wanted[role] = [pair[0]], wanted[role]._replace(named=pair[1])

    label = wanted["label"]
    classes = label.several(header)
    if needs_label and not label.named and not label.candidates(header):
        name = choose(table.file, header, {role: wanted[role]})[role]
        classes = _class_columns(table, wanted, [*folders, name])
    if classes:
        del wanted["label"]
    taken = {*classes, *folders}
    rest = [name for name in header if name not in taken]
    return Layout(choose(table.file, rest, wanted), folders, classes)


def folder_column(table: Table, layout: Layout) -> str | None:
    """An unused column that is named as folders are. It may tell apart files that have one name."""
    found = [name for name in table.header if spelled(name) in _FOLDER_NAMES.split()]
    return found[0] if len(found) == 1 and not layout.folders and found[0] not in layout.chosen.values() else None


def warn_of_labels_beside(table: Table, layout: Layout, warn: Callable[[str, str], None]) -> None:
    """Warn if the columns beside the label's seem to hold a part of it."""
    if not (label := layout.chosen.get("label")):
        return
    if classes := _classes_beside(table, label):
        heading = "Labels taken from one column, where each class seems to have its own"
        warn(heading, f"To take them all, use --label-column {','.join(classes)!r}")
    if table.format == SPACED and not table.has_header and label == "2" and "3" in table.header:
        (word,), (after,) = table.sample(["2", "3"], 1).values()
        if not str(word).isdecimal():
            heading = "Labels that end at their first word"
            warn(heading, f"{word!r} is followed by {after!r}. To take all words, use --label-column {TO_THE_END}")


def _classes_beside(table: Table, label: str) -> list[str]:
    """The columns of 0 and 1, if the label's is one of three or more of which each row marks exactly one."""
    if not any(cells := table.sample([label])[label]) or not all(map(is_mark, cells)):
        return []
    marks = {name: cells for name, cells in table.sample(table.header).items() if name and all(map(is_mark, cells))}
    return list(marks) if len(marks) > 2 and set(_marks_in_each_row(marks.values())) == {1} else []


def _marks_in_each_row(columns: Iterable[Sequence[Any]]) -> list[int]:
    return [sum(map(_is_yes, row)) for row in zip(*columns, strict=False)]


def _is_yes(cell: Any) -> bool:
    return is_mark(cell) and as_mark(cell, "", "")


def in_folders(folders: Sequence[Any], name: str, place: str) -> str:
    parts = [as_name(cell, place) for cell in folders if cell is not MISSING]
    return "/".join([*(part.rstrip("/\\") for part in parts if part), name])


def _by_position(table: Table, wanted: Mapping[str, Column], role: str, needs_label: bool) -> dict[str, Column]:
    """With no header, the photos' column shows by their extensions. If only one other is there, it has the labels."""
    name, label = wanted[role].named, wanted["label"].named
    first = table.sample(table.header, 1)
    if not name and len(photos := [column for column, cells in first.items() if _holds_photos(cells)]) == 1:
        name = photos[0]
    if needs_label and not label and len(table.header) == 2:
        label = next(column for column in table.header if column != name)
    if not name or (needs_label and not label):
        cells = ", ".join(f"{column}: {cell!r:.40}" for column, (cell,) in list(first.items())[:20])
        words = f" If all words after the name are the class, use --label-column {TO_THE_END}."
        raise LookbackError(
            f"{table.file} has no header, and its first row has the cells {cells}. Give the numbers of the right "
            f"columns with {wanted[role].option} and --label-column, or add a header that calls them file and label."
            + words
            * (table.format == SPACED)
        )
    return {role: wanted[role]._replace(named=name), "label": wanted["label"]._replace(named=label)}


def _folder_and_file(table: Table, name: Column) -> tuple[str, str] | None:
    """A column such as Timelapse's RelativePath is named as paths are, and holds only their folders."""
    paths, files = (name._replace(usual=(names,)).candidates(table.header) for names in FILE_NAMES[:2])
    files = files or name._replace(usual=FILE_NAMES[2:]).candidates(table.header)
    if len(paths) != 1 or len(files) != 1:
        return None
    above, below = table.sample([*paths, *files]).values()
    texts = [(str(a or ""), b) for a, b in zip(above, below, strict=False) if isinstance(b, str)]
    has_name = any(b and a.endswith(b.rpartition(".")[0] or b) for a, b in texts)
    return (paths[0], files[0]) if _holds_photos(below) and not _holds_photos(above) and not has_name else None


def _holds_photos(cells: Iterable[Any]) -> bool:
    return any(isinstance(cell, str) and has_photo_suffix(cell.partition("?")[0]) for cell in cells)


def _class_columns(table: Table, wanted: Mapping[str, Column], taken: Sequence[str]) -> list[str]:
    """The table has a column for each class only if nothing else is left that could be the label."""
    others = [name for name in table.header if name and name not in taken and not name.startswith("Unnamed: ")]
    first = table.sample(others)
    marks = [name for name, cells in first.items() if all(map(is_mark, cells))]
    if any(is_no(cell) for name in marks for cell in first[name]):  # Where zeros are written, a class is never blank.
        filled = [name for name in marks if any(cell not in (None, "") for cell in first[name])]
        marks = marks if len(filled) > 1 else filled
    marks = [name for name in marks if len(marks) < 3 or not _goes_with_all(name, marks, first)]
    known = [*wanted.values(), Column("", (*FILE_NAMES, *ID_NAMES, "index"), None, "")]
    unknown = [name for name in others if name not in marks and not any(one.candidates([name]) for one in known)]
    if len(marks) > 1 and not unknown:
        if len(set(others)) < len(others):
            raise LookbackError(f"{table.file} has two columns with one name. Rename all but one.")
        return marks
    # A class's column may have a stray cell. Once it is listed, reading it names that cell.
    nearly = [name for name in others if name in marks or _has_stray_marks(first[name])]
    raise LookbackError(
        f"{table.file} has no column of labels. Its header is: {listed(table.header)}. If one column holds each "
        "image's class, name it with --label-column. If each class has a column of 0 and 1, list them all, with "
        f"{_listing_flag(marks, first) or _listing_flag(nearly, first) or 'commas between their names'}."
    )


def _goes_with_all(name: str, marks: Sequence[str], first: Mapping[str, Sequence[Any]]) -> bool:
    """Whether a column, such as "checked", is marked wherever any of several others is. It is then no class."""
    others = [first[other] for other in marks if other != name and any(map(_is_yes, first[other]))]
    pairs = zip(first[name], _marks_in_each_row(others), strict=False)
    return len(others) > 1 and all(_is_yes(cell) for cell, count in pairs if count)


def _has_stray_marks(cells: Sequence[Any]) -> bool:
    return 0 < sum(not is_mark(cell) for cell in cells) < len(cells) / 4 and any(map(_is_yes, cells))


def _listing_flag(names: Sequence[str], first: Mapping[str, Sequence[Any]]) -> str | None:
    """The flag that lists these columns, if they give nearly every row exactly one class."""
    rows = zip(*(first[name] for name in names), strict=False)
    counts = [sum(map(_is_yes, row)) for row in rows if all(map(is_mark, row))]
    return f"--label-column {','.join(names)!r}" if len(names) > 1 and counts.count(1) >= 0.9 * len(counts) else None
