"""Finds what lies among the photos and is not to be read: masks, a second copy, and what the user ignores."""

import filecmp
import re
from collections import Counter
from collections.abc import Iterator
from posixpath import splitext
from typing import Literal, NamedTuple

from lookback.producers.datasets.folder_names import (
    SURE_SPLIT_WORDS,
    TRAIN_WORDS,
    is_container,
    names_images,
    names_masks,
    split_name,
    words,
)
from lookback.producers.datasets.folder_tree import Folder

_MASK_ENDING = re.compile(r"[-_. ](mask|gt|seg|segmentation|label|superpixels)([-_]\d+)?$", re.IGNORECASE)


class Extra(NamedTuple):
    kind: Literal["ignored", "masks", "mask files", "copy", "perhaps masks"]
    parent: Folder
    folder: Folder
    """One of the parent's subfolders, or a folder with the parent's id that stands for some of its own photos."""

    def remove(self) -> None:
        if self.folder.id == self.parent.id:
            names = set(self.folder.photos)
            self.parent.photos = [name for name in self.parent.photos if name not in names]
        else:
            self.parent.children.remove(self.folder)


def find_extras(folder: Folder, guess: bool = True) -> Iterator[Extra]:
    """Nothing is guessed of a folder that has a role, or inside one that the user calls a class."""
    guess = guess and folder.role != "class"
    if folder.ignored:
        yield Extra("ignored", folder, Folder(folder.path, folder.id, folder.ignored))
    if guess and (masks := _mask_files(folder)):
        yield Extra("mask files", folder, Folder(folder.path, folder.id, masks))
    for child in folder.children:
        if child.role == "ignore":
            yield Extra("ignored", folder, child)
        elif guess and not child.role and _is_copy(child, folder):
            yield Extra("copy", folder, child)
        elif guess and not child.role and names_masks(child.name) and (kind := _mask_kind(child, folder)):
            yield Extra(kind, folder, child)
        else:
            yield from find_extras(child, guess)


def _mask_files(folder: Folder) -> list[str]:
    """Such as 1_mask.png beside 1.jpg."""
    masks = [name for name in folder.photos if _MASK_ENDING.search(name.rpartition(".")[0])]
    stems = {splitext(name)[0] for name in folder.photos} if masks else set()
    ignored = set(folder.ignored)
    return [name for name in masks if _original(name) in stems and name not in ignored]


def twin_suffix(top: Folder) -> str | None:
    """If most photos lie beside one of the same name, the extension that is likelier to be a mask's or a copy's."""
    suffixes: Counter[str] = Counter()
    for folder in top.tree():
        names = list(map(splitext, folder.photos))
        stems = Counter(stem for stem, _ in names)
        suffixes.update(suffix for stem, suffix in names if stems[stem] > 1)
    if 2 * suffixes.total() <= top.count():
        return None
    return max(suffixes, key=lambda suffix: (suffix.lower() in (".png", ".bmp", ".gif"), suffix))


def _original(name: str) -> str:
    return _MASK_ENDING.sub("", splitext(name)[0])


def _mask_kind(masks: Folder, parent: Folder) -> Literal["masks", "perhaps masks"] | None:
    """A folder with such a name may be a class, so what lies beside it decides."""
    others = [child for child in parent.children if child is not masks and not names_masks(child.name)]
    if any("mask" in word for child in others for word in words(child.name)):  # As in "no_mask".
        return None
    names = [split_name(child.name) for child in others if child.role != "ignore"]
    splits = {name.word for name in names if name}
    are_alike = len({name and name.rest for name in names}) == 1
    are_splits = are_alike and len(splits & SURE_SPLIT_WORDS) > 1 and not split_name(parent.name)
    if (
        any(names_images(child.name) and is_container(child.name) for child in others)
        or (not splits.isdisjoint(TRAIN_WORDS) and (are_splits or split_name(masks.name)))
        or (masks.children and {child.name for child in masks.children} <= {child.name for child in others})
    ):
        return "masks"
    photos = [*parent.photos, *(name for child in others for folder in child.tree() for name in folder.photos)]
    if {_original(name) for folder in masks.tree() for name in folder.photos} <= {splitext(name)[0] for name in photos}:
        return "perhaps masks" if others else "masks"
    return None


def _is_copy(copy: Folder, parent: Folder) -> bool:
    """Whether a folder repeats, byte for byte, the folders beside it. Many zip files hold their data twice so."""
    if len(copy.children) < 2 or not {child.name for child in copy.children} <= {c.name for c in parent.children}:
        return False
    try:
        return all(
            filecmp.cmp(folder.path / name, parent.path / folder.path.relative_to(copy.path) / name, shallow=False)
            for folder in copy.tree()
            for name in folder.photos
        )
    except OSError:  # There is no such file beside it.
        return False
