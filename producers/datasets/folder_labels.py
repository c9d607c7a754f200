"""The labels and the holdout set of a folder that comes without `--labels`, and what to tell the user of them."""

from collections import defaultdict
from collections.abc import Sequence

from lookback.core.errors import LookbackError
from lookback.core.settings.files import ColumnSettings
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.collector import Collector
from lookback.producers.datasets.folder_names import HOLDOUT_WORDS, is_container, split_name
from lookback.producers.datasets.folder_tree import Folder, named, role_flag
from lookback.producers.datasets.layout import Layout, Part
from lookback.producers.datasets.layout_notes import describe_layout
from lookback.producers.datasets.rival_labels import rival_files
from lookback.producers.datasets.split_labels import LabelFile, kind_of_split, label_files_in, within
from lookback.producers.injector.delays import is_recorded
from lookback.producers.label_formats.files import read_labels
from lookback.producers.label_formats.rows import LabelFileRow
from lookback.producers.tables.cells import as_class

_TINY_IMAGENET = "val_annotations.txt"
"""It has no header. Each row has an image, its class and a box."""


class FolderLabels:
    def __init__(self, top: Folder, settings: Settings, collector: Collector) -> None:
        self.sources: dict[Folder, str | None] = {}
        """Each folder whose photos are used, with their source."""
        self.held_out: set[str] = set()
        self.rows: list[LabelFileRow] = []
        self.files_read: set[str] = set()
        self._top, self._settings = top, settings
        self._notes, self._warnings, self._held_places = collector.notes, collector.data_warnings, collector.held_places
        self._layout = layout = Layout(top, settings.files.source_folders)
        self._heed_rivals()
        self.has_class_folders, self.holdout_flags = bool(layout.classes), ""
        self._notes += describe_layout(layout, settings.files.source_folders, self._warnings)
        from_files = self._from_files()
        left_out = self._choose_holdout(from_files)
        for part in layout.parts:
            if part not in left_out:
                self.sources |= {folder: place.source for folder, place in part.places.items()}
                self._from_folders(part, is_expected=part.has_classes or not (_is_held(part) or part in from_files))
        if not layout.classes and all(row.name in self.held_out for row in self.rows):
            self.rows += self._from_common_file()
        if layout.classes and is_recorded(settings):
            raise LookbackError("Class folders do not say when each label came. Give --labels, or another --delay.")

    def _heed_rivals(self) -> None:
        """In Hugging Face's layout the metadata stands above the folders. Any other file only gets a warning."""
        if not (rivals := list(rival_files(self._layout, self._settings))):
            return
        keep = self._layout.classes[0].flag("class")
        if metadata := [file for file in rivals if file.path.stem == "metadata"]:
            self._layout.drop_classes()
            self._notes.append(
                f"The subfolders are no classes, as {metadata[0].id} has others. If they are, add {keep}"
            )
        for file in () if metadata else rivals:
            heading = f"Label files that have other classes than the folders (if the folders are right, add {keep})"
            self._warnings.add(heading, f"{file.id} is not read. To read it, add --labels {file.path}")

    def _from_folders(self, part: Part, is_expected: bool) -> None:
        heading = "Photos outside the class folders, which have no label (if those are no classes, add --labels)"
        for folder, place in part.places.items():
            if place.class_folder and folder.photos:
                label = as_class(place.class_folder.name, folder.id_of(folder.photos[0]))
                self.rows += [LabelFileRow(id_, label, None, id_) for id_ in folder.ids()]
            elif is_expected and self.has_class_folders and not place.is_unlabeled:
                for id_ in folder.ids():
                    self._warnings.add(heading, id_)

    def _from_files(self) -> set[Part]:
        """Read the label file of each split that has no class folders. Returns the splits that have one."""
        parts_of: dict[tuple[LabelFile, ...], list[Part]] = defaultdict(list)
        for part in self._layout.parts:
            files = self._files_of(part)
            for kind in dict.fromkeys(file.split for file in files):
                parts_of[tuple(file for file in files if file.split == kind)].append(part)
        labeled = set()
        for choices, parts in parts_of.items():
            try:
                rows = self._read(file := self._only(choices))
            except LookbackError as error:
                if choices[0].split == "train":
                    raise
                # This is no error, since competitions list their test images with no labels.
                self._warnings.add("Files of a split that give it no labels", str(error))
                continue
            rows = list(within(rows, file, parts[0].folder, [id_ for part in parts for id_ in _ids(part)]))
            self.rows += rows
            labeled.update(parts)
            if not parts[0].word and file.split != "train":
                self.held_out.update(row.name for row in rows)
                self._notes.append(f"The photos that {file.id} names are the holdout set")
        return labeled

    def _files_of(self, part: Part) -> list[LabelFile]:
        """A split's file lies in it, or above it under its name. Unsplit photos may have a file for each split."""
        if part.has_classes or not _has_photos(part):
            return []
        inside = label_files_in(part.places)
        if not part.word:
            return [file for file in inside if file.split and len(self._layout.parts) == 1]
        kind = kind_of_split(name.word if (name := split_name(part.folder.name)) else part.word)
        beside = [file for file in label_files_in(part.above) if file.split == kind]
        return [file._replace(split=kind) for file in inside if file.split in (None, kind)] or beside

    def _from_common_file(self) -> Sequence[LabelFileRow]:
        folders = [folder for part in self._layout.parts if not part.word for folder in part.places]
        if files := [file for file in label_files_in(folders) if not file.split]:
            return self._read(self._only(files))
        if self._settings.files.source_folders:
            raise LookbackError(
                f"{self._top.path} has photos but no labels, since files.source_folders takes its subfolders for "
                "sources. Add --labels FILE, lay the photos out as CAMERA/CLASS/photo.jpg, or drop that setting."
            )
        below = self._top.children
        may_be_classes = len(below) > 1 and not any(child.children or is_container(child.name) for child in below)
        are_splits = len(self._layout.parts) > 1
        unless = " and no splits" * are_splits
        others = f" If its subfolders are the classes{unless}, add {role_flag('*', 'class')}." * may_be_classes
        tables = (folder.path / name for folder in folders for name in folder.other_files if name.endswith(".csv"))
        example = next((f", such as {table}" for table in tables if "submission" not in table.name.lower()), "")
        raise LookbackError(
            f"{self._top.path} has photos but no labels. Add --labels FILE{example}, or put the photos in one "
            f"subfolder for each class. Classes in file names, or in a file for each photo, are not read.{others}"
        )

    def _only(self, files: Sequence[LabelFile]) -> LabelFile:
        if len(files) > 1:
            raise LookbackError(
                f"The labels of {self._top.path} could be in {' or '.join(file.id for file in files):.300}. "
                "Name the right file with --labels."
            )
        return files[0]

    def _read(self, file: LabelFile) -> Sequence[LabelFileRow]:
        settings = self._settings
        if file.name == _TINY_IMAGENET:
            settings = settings.model_copy(update={"columns": ColumnSettings(id="1", label="2")})
        try:
            rows = read_labels(file.path, settings, self._warnings)
        except LookbackError as error:
            raise LookbackError(f"{file.id} was taken for a label file, as there is no --labels. {error}") from None
        rows.reading.file = file.id
        self._notes.append(f"{rows.reading.summary}. To read another file, add --labels FILE")
        self.files_read.add(file.id)
        self._held_places |= rows.reading.held_places
        return rows

    def _choose_holdout(self, with_files: set[Part]) -> list[Part]:
        """Hold out the first split that has labels, and each that has a label file. Returns the other held splits."""
        held = [part for part in self._layout.parts if _is_held(part) and _has_photos(part)]
        labeled = [part for part in held if part.has_classes or part in with_files]
        words = {part.word for part in labeled or held}
        first = next((word for word in HOLDOUT_WORDS if word in words), None)
        chosen = [part for part in held if part.word == first or part in with_files or part.folder.role]
        if chosen:
            folders = [part.folder for part in chosen]
            streamed = [
                part.folder for part in self._layout.parts if part.word and part not in held and _has_photos(part)
            ]
            self.holdout_flags = flags = " ".join(folder.flag("stream") for folder in folders)
            use = "for the holdout set" if labeled else "set aside, as it has no labels"
            self._notes.append(
                f"Splits: {named(streamed) or 'the rest'} for the stream, and {named(folders)} {use}. "
                f"To stream that too, add {flags:.300}"
            )
        for part in held:
            if part in chosen:
                self.held_out.update(_ids(part))
            else:
                remedy = f"to stream one, add {part.folder.flag('stream' if part in labeled else 'unlabeled')}"
                heading = f"Folders left out, as {chosen[0].folder.id} is the holdout set ({remedy})"
                self._warnings.add(heading, part.folder.id)
        return [part for part in held if part not in chosen]


def _is_held(part: Part) -> bool:
    return part.word in HOLDOUT_WORDS


def _has_photos(part: Part) -> bool:
    return any(folder.photos for folder in part.places)


def _ids(part: Part) -> list[str]:
    return [id_ for folder in part.places for id_ in folder.ids()]
