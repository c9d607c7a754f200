"""Lists a folder of photos as a tree, with the role that `files.folders` gives to each subfolder."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from lookback.core.errors import LookbackError
from lookback.core.settings.files import FolderRole
from lookback.producers.photos import has_photo_suffix, is_hidden, photo_id

_MOST_NAMED = 4


@dataclass(eq=False)
class Folder:
    path: Path
    id: str
    """Its path under `--data`, spelled as in a photo's id. The top folder's is empty."""
    photos: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    children: list["Folder"] = field(default_factory=list)
    """The subfolders that hold photos, at any depth."""
    role: FolderRole | None = None
    """What the user says that it is."""
    ignored: list[str] = field(default_factory=list)
    """The photos that the user leaves out by name."""

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2]

    def id_of(self, name: str) -> str:
        name = name if name.isascii() else photo_id(PurePath(name))
        return f"{self.id}/{name}" if self.id else name

    def ids(self) -> list[str]:
        return list(map(self.id_of, self.photos))

    def tree(self) -> Iterator["Folder"]:
        yield self
        for child in self.children:
            yield from child.tree()

    def unwrapped(self) -> "Folder":
        """The first folder from here down that has no subfolder, or several."""
        return self.children[0].unwrapped() if len(self.children) == 1 else self

    def count(self) -> int:
        return sum(len(folder.photos) for folder in self.tree())

    def flag(self, role: FolderRole) -> str:
        """What to type to give it this role."""
        return role_flag(self.id, role)


def named(folders: Sequence[Folder]) -> str:
    more = f" and {len(folders) - _MOST_NAMED:,} more" if len(folders) > _MOST_NAMED else ""
    return ", ".join(folder.id or "." for folder in folders[:_MOST_NAMED]) + more


def role_flag(pattern: str, role: FolderRole) -> str:
    return "--set " + shlex.quote(f"files.folders.{pattern.replace('=', '?')}={role}")


def list_folder(path: Path) -> Folder:
    return _listed(Folder(path, ""), ())


def _listed(folder: Folder, above: tuple[Path, ...]) -> Folder:
    """Links are followed, unless they form a loop."""
    if (real := folder.path.resolve()) in above:
        return folder
    try:
        with os.scandir(folder.path) as found:
            entries = sorted((entry.name, _is_folder(entry)) for entry in found if not is_hidden(entry.name))
    except OSError as error:
        raise LookbackError(
            f"Cannot list {folder.path}: {error.strerror}. Make it readable, or move it away."
        ) from None
    for name, is_folder in entries:
        if not is_folder:
            (folder.photos if has_photo_suffix(name) else folder.other_files).append(name)
            continue
        child = _listed(Folder(folder.path / name, folder.id_of(name)), (*above, real))
        if child.photos or child.children:
            folder.children.append(child)
        else:
            folder.other_files += [f"{name}/{file}" for file in child.other_files]
    return folder


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return Path(entry.path).is_dir() if entry.is_symlink() else entry.is_dir()  # `DirEntry` fails on a link to itself.


def give_roles(top: Folder, roles: Mapping[str, FolderRole]) -> None:
    """A key is a folder's name or path, and may have wildcards. Of two keys that fit a folder, the longer wins.

    A key to ignore that fits no folder stands for photos.
    """
    for key in sorted(roles, key=len):
        pattern = photo_id(PurePath(key))
        fitting = [folder for folder in top.tree() if folder.id and _fits(folder.id, pattern)]
        for folder in fitting:
            folder.role = roles[key]
        if not fitting and not (roles[key] == "ignore" and _ignore_photos(top, pattern)):
            names = ", ".join(child.name for child in top.children) or "none"
            raise LookbackError(
                f"files.folders names {key!r}, and {top.path} has no such folder with photos. "
                f"Give a name or a path under it. Its subfolders are: {names:.200}."
            )


def _ignore_photos(top: Folder, pattern: str) -> bool:
    """Returns whether any fits."""
    fitting = {folder: [name for name in folder.photos if _fits(folder.id_of(name), pattern)] for folder in top.tree()}
    for folder, names in fitting.items():
        folder.ignored = sorted({*folder.ignored, *names})
    return any(fitting.values())


def _fits(id_: str, pattern: str) -> bool:
    return any(text == pattern or fnmatchcase(text, pattern) for text in (id_, id_.rpartition("/")[2]))
