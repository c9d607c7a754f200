"""Tells the user what each subfolder was taken for, how to overrule that, and which classes are doubtful."""

from collections import defaultdict
from collections.abc import Iterator

from lookback.core.settings.files import FolderRole
from lookback.producers.datasets.folder_names import (
    SURE_SPLIT_WORDS,
    TRAIN_WORDS,
    is_container,
    names_images,
    split_name,
    words,
)
from lookback.producers.datasets.folder_tree import Folder, named, role_flag
from lookback.producers.datasets.layout import Layout, Part
from lookback.producers.label_formats.warnings import DataWarnings


def describe_layout(layout: Layout, has_sources: bool, data_warnings: DataWarnings) -> Iterator[str]:
    """Yields the notes, and adds the warnings."""
    for folder in layout.unlabeled:
        if folder.role or split_name(folder.name):
            yield f"The photos in {folder.id} get no label"
        else:
            heading = "Folders that may mean no label, whose photos get none"
            data_warnings.add(heading, f"{folder.id} (if it is a class, add {folder.flag('class')})")
    if not layout.classes:
        return
    if wrappers := [folder for folder in layout.wrappers if not any(below.role for below in folder.tree())]:
        yield f"Looking inside {named(wrappers)}. To make such a folder a class, add {wrappers[0].flag('class')}"
    sources = ", and those above them for sources" if has_sources else ""
    first = layout.classes[0]
    yield f"Taking subfolders such as {first.id} for classes{sources}. If the labels are in a file, add --labels FILE"
    if not any(folder.photos or folder.role for folder in layout.classes) and (below := _named_below(layout)):
        flag = role_flag("*/" * below.id.count("/") + "*", "class")
        yield f"If folders such as {below.id} are the classes, add {flag}"
    guessed = {folder.name: folder for folder in layout.classes if not folder.role}
    for name, folder in guessed.items():
        if name.lower() in ("unknown", "none"):
            yield f"{name!r} is taken for a class. If it means no label, add {role_flag(name, 'unlabeled')}"
        elif is_container(name) and (names_images(name) or words(name) in (["data"], ["dataset"])):
            heading = "Classes that are named like folders of all the photos (give --data that folder, or add --labels)"
            data_warnings.add(heading, f"{folder.id} (if it is a class, add {role_flag(name, 'class')})")
    for folder in guessed.values():
        if folder.children and folder in layout.parts[0].places and folder.name.lower() in SURE_SPLIT_WORDS:
            role: FolderRole = "stream" if folder.name.lower() in TRAIN_WORDS else "holdout"
            remedy = f"if it is a split, add {folder.flag(role)}; if a class, {folder.flag('class')}"
            data_warnings.add("Classes that look like splits", f"{folder.id} ({remedy})")
    if not has_sources:
        _check_shared_subfolders(layout.parts[0], data_warnings)


def _named_below(layout: Layout) -> Folder | None:
    return next((child for folder in layout.classes for child in folder.children if not is_container(child.name)), None)


def _check_shared_subfolders(part: Part, data_warnings: DataWarnings) -> None:
    """Cameras or folds that were taken for classes have the same subfolders."""
    classes = [folder for folder, place in part.places.items() if folder is place.class_folder and not folder.role]
    sharing: dict[str, list[str]] = defaultdict(list)
    depth = 0
    for folder in classes:
        children = folder.unwrapped().children or folder.children
        for child in () if any(child.role for child in children) else children:
            if not is_container(child.name):
                sharing[child.name].append(folder.name)
                depth = child.id.count("/") if len(sharing[child.name]) > 1 else depth
    if not (shared := {name: names for name, names in sharing.items() if len(names) > 1}):
        return
    if test := next((name for name in shared if (split := split_name(name)) and split.word.startswith("test")), None):
        remedy = f"to hold out the test images, add {role_flag(test, 'holdout')}; or give --data one folder below"
    else:
        below = role_flag("*/" * depth + "*", "class")
        remedy = f"if these are the classes, add {below}, or with cameras above them --set files.source_folders=true"
    for name, names in shared.items():
        heading = f"Subfolders that several classes share ({remedy})"
        data_warnings.add(heading, f"{name} is in {', '.join(sorted(names)):.200}")
