"""Decides what each subfolder is. From the top down, the levels are splits, sources and classes.

A folder that only wraps others may lie above the splits or the classes. A role from `files.folders` always stands.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from lookback.core.errors import LookbackError
from lookback.producers.datasets.folder_names import (
    HOLDOUT_WORDS,
    PREDICT_WORDS,
    SURE_SPLIT_WORDS,
    TRAIN_WORDS,
    SplitName,
    is_container,
    names_images,
    names_unlabeled,
    split_name,
    words,
)
from lookback.producers.datasets.folder_tree import Folder
from lookback.producers.datasets.split_labels import label_files_in

_WORD_OF_ROLE = {"stream": TRAIN_WORDS[0], "holdout": HOLDOUT_WORDS[0]}


class Place(NamedTuple):
    """What the folders say of the photos in one of them."""

    source: str | None = None
    class_folder: Folder | None = None
    is_unlabeled: bool = False


@dataclass(eq=False)
class Part:
    """A split, or whatever lies outside the splits."""

    folder: Folder
    word: str | None = None
    """The word that makes it a split."""
    above: tuple[Folder, ...] = ()
    places: dict[Folder, Place] = field(default_factory=dict)

    @property
    def has_classes(self) -> bool:
        return any(place.class_folder for place in self.places.values())


class Layout:
    def __init__(self, top: Folder, has_sources: bool) -> None:
        self.parts = [Part(top)]
        self.wrappers: list[Folder] = []
        self.unlabeled: list[Folder] = []
        self.classes: list[Folder] = []
        self._has_sources = has_sources
        self._class_names: set[str] = set()
        """Names that stand beside others in some split. Alone in another split, such a folder is still a class."""
        self._read((top,), self.parts[0], None)

    def drop_classes(self) -> None:
        self.classes.clear()
        for part in self.parts:
            part.places = {folder: place._replace(class_folder=None) for folder, place in part.places.items()}

    def _read(self, chain: tuple[Folder, ...], part: Part, source: str | None) -> None:
        """`chain` leads from the top to a folder that is no class."""
        folder = chain[-1]
        part.places[folder] = Place(source)
        unlabeled = [child for child in folder.children if self._is_unlabeled(child, folder, part)]
        guessed = [child for child in folder.children if not child.role and child not in unlabeled]
        wants_source = self._has_sources and source is None
        splits = {} if source else self._splits(guessed, folder, is_in_split=bool(part.word))
        if not splits and (not part.word or source):
            self._refuse_splits_among(guessed, folder, "sources" if wants_source else "classes")
            _refuse_data_set_among(guessed, folder)
        splits |= {child: _WORD_OF_ROLE[child.role] for child in folder.children if child.role in _WORD_OF_ROLE}
        self._class_names.update(*map(_names_side_by_side, splits))
        are_wrappers = not source and self._are_wrappers([child for child in guessed if child not in splits], folder)
        for child in folder.children:
            if splits.get(child) in PREDICT_WORDS or child in unlabeled:
                self._leave_unlabeled(child, part, source)
            elif child in splits:
                self.parts.append(Part(child, splits[child], chain))
                self._read((*chain, child), self.parts[-1], source)
            elif wants_source and not child.role and not are_wrappers:
                self._read((*chain, child), part, child.name)
            elif not child.role and (are_wrappers or any(below.role == "class" for below in child.tree())):
                self.wrappers.append(child)
                self._read((*chain, child), part, source)
            else:
                self.classes.append(child)
                self._fill(child, part, Place(source, child))

    def _fill(self, folder: Folder, part: Part, place: Place) -> None:
        """Everything under a class has that class, unless the user says otherwise."""
        part.places[folder] = place
        for child in folder.children:
            if child.role in _WORD_OF_ROLE:
                self.parts.append(Part(child, _WORD_OF_ROLE[child.role]))
                self._fill(child, self.parts[-1], place)
            elif child.role == "unlabeled":
                self._leave_unlabeled(child, part, place.source)
            else:
                self._fill(child, part, place)

    def _leave_unlabeled(self, folder: Folder, part: Part, source: str | None) -> None:
        self.unlabeled.append(folder)
        part.places |= dict.fromkeys(folder.tree(), Place(source, is_unlabeled=True))

    def _is_unlabeled(self, folder: Folder, parent: Folder, part: Part) -> bool:
        if folder.role:
            return folder.role == "unlabeled"
        if folder.name.lower() == "unknown":  # Some loaders need a subfolder even for test images with no labels.
            is_alone = len(parent.children) == 1 and folder.name not in self._class_names
            return is_alone and part.word in HOLDOUT_WORDS
        return names_unlabeled(folder.name) and not any(  # Beside "torn_label", "no_label" is a class.
            "label" in words(child.name) and not names_unlabeled(child.name) for child in parent.children
        )

    def _splits(self, folders: list[Folder], parent: Folder, is_in_split: bool) -> dict[Folder, str]:
        """All of these folders with their words, if they are splits. "freight_train" beside "test_tube" is none."""
        names = {folder: name for folder in folders if (name := split_name(folder.name))}
        trains = {folder: name for folder, name in names.items() if name.word in TRAIN_WORDS}
        if not trains or len(names) < len(folders) or any(folder.name in self._class_names for folder in folders):
            return {}
        halves = {name.word for folder, name in names.items() if _go_with(folder, name, trains)}
        has_labels = any(map(_names_side_by_side, trains)) or bool(label_files_in([parent, *trains]))
        if is_in_split:
            are_splits = has_labels and bool(halves & SURE_SPLIT_WORDS)
        elif len(trains) == len(names):
            are_splits = not any(name.rest for name in names.values())
        else:
            are_splits = bool(halves if has_labels else halves & SURE_SPLIT_WORDS)
        return {folder: name.word for folder, name in names.items()} if are_splits else {}

    def _refuse_splits_among(self, folders: list[Folder], parent: Folder, level: str) -> None:
        names = {f: name for f in folders if (name := split_name(f.name)) and name.word in SURE_SPLIT_WORDS}
        trains = {folder: name for folder, name in names.items() if name.word in TRAIN_WORDS}
        plain = [folder for folder in names if folder.name.lower() in SURE_SPLIT_WORDS]
        if len(plain) < 2 and not any(_go_with(folder, name, trains) for folder, name in names.items()):
            return
        first = next(iter(trains or names))
        if self._has_sources:
            remedy = "With files.source_folders, lay the photos out as train/CAMERA/CLASS and test/CAMERA/CLASS."
        elif trains:
            others = [folder for folder in folders if not split_name(folder.name)]
            remedy = f"If they are splits, leave out the rest with {' '.join(f.flag('ignore') for f in others[:5])}."
        else:
            given = (folder.flag("stream" if folder is first else "holdout") for folder in names)
            remedy = f"If they are splits, add {' '.join(given)}."
        raise LookbackError(
            f"{parent.path} has the subfolders {', '.join(folder.name for folder in folders):.200}, and "
            f"{' and '.join(folder.name for folder in names):.200} would become {level}. {remedy} "
            f"If they are classes, add {' '.join(folder.flag('class') for folder in list(names)[:5])}."
        )

    def _are_wrappers(self, folders: list[Folder], parent: Folder) -> bool:
        if not folders or any(child.role == "class" for child in parent.children):
            return False
        first = folders[0]
        if len(folders) > 1:  # As in images_001 and images_002.
            are_alike = all(words(folder.name) == words(first.name) for folder in folders)
            return are_alike and names_images(first.name) and not self._has_sources
        if first.name in self._class_names:
            return False
        if first.name.lower() == parent.name.lower():
            return True
        return not self._has_sources and (
            2 * len(first.photos) < first.count() or is_container(first.name) or bool(label_files_in([parent, first]))
        )


def _refuse_data_set_among(folders: list[Folder], parent: Folder) -> None:
    """One folder with splits and classes of its own is no class beside the others."""
    whole = [folder for folder in folders if _is_data_set(folder)]
    if len(whole) == 1 < len(folders):
        others = " ".join(folder.flag("ignore") for folder in folders[:5] if folder is not whole[0])
        raise LookbackError(
            f"In {parent.path}, {whole[0].name} has splits and classes of its own, and would become a class. "
            f"Leave out the folders beside it with {others}. If it is a class, add {whole[0].flag('class')}."
        )


def _is_data_set(folder: Folder) -> bool:
    splits = {name.word: child for child in folder.unwrapped().children if (name := split_name(child.name))}
    return not splits.keys().isdisjoint(HOLDOUT_WORDS) and any(
        _names_side_by_side(child) for word, child in splits.items() if word in TRAIN_WORDS
    )


def _go_with(folder: Folder, name: SplitName, trains: dict[Folder, SplitName]) -> bool:
    """Whether a folder is the held-out half of one of the training folders, by its name or by its subfolders."""
    return name.word not in TRAIN_WORDS and any(
        name.rest == other.rest
        or (not (name.rest and other.rest) and _names_side_by_side(folder) & _names_side_by_side(train))
        for train, other in trains.items()
    )


def _names_side_by_side(folder: Folder) -> set[str]:
    """The names at the first level under a folder that has several, but for splits in a split."""
    names = {child.name for child in folder.unwrapped().children}
    splits = [split.word for split in map(split_name, names) if split and not split.rest]
    are_splits = len(splits) == len(names) and len(SURE_SPLIT_WORDS.intersection(splits)) > 1
    return set() if are_splits else names
