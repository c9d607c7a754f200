"""Gathers likely mistakes in the user's files, so that each kind gives one short warning."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection

from lookback.producers.label_formats.matching import folder_above

MOST_LISTED = 10

_WORDS_FOR_NOTHING = {"na", "n/a", "nan", "null", "<na>", "\\n", "-", "?"}


class DataWarnings:
    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = defaultdict(list)
        self._counts: Counter[str] = Counter()

    def add(self, heading: str, line: str) -> None:
        self._counts[heading] += 1
        if self._counts[heading] <= MOST_LISTED:
            self._lines[heading].append(line)

    def check_classes(self, classes: Collection[str]) -> None:
        for name in _combinations(classes):
            heading = (
                "Labels that look like several classes, each kept as one (Lookback does not learn multi-label data)"
            )
            self.add(heading, repr(name))
        alike: dict[str, list[str]] = defaultdict(list)
        for name in classes:
            folded = unicodedata.normalize("NFKC", name).casefold()
            alike[re.sub(r"[\s_-]+", " ", folded).rstrip(".")].append(repr(name))
            if folded in _WORDS_FOR_NOTHING:
                self.add("Classes that may mean no label, for which the cell must be empty", repr(name))
        for folded, names in alike.items():
            names = names + [name for short in _less_a_letter(folded) for name in alike.get(short, ())]
            if len(names) > 1:
                self.add("Classes that are spelled almost alike, which are kept apart", ", ".join(names))

    def check_folders(self, name_of_id: dict[str, str]) -> None:
        """Warn if the labels name several folders and the ids do not. Another camera's 1.jpg would fit ours."""
        examples = {folder: id_ for id_, name in name_of_id.items() if (folder := folder_above(id_, name))}
        if len(examples) > 1:
            for id_ in examples.values():
                line = f"{name_of_id[id_]} is taken for {id_}"
                self.add("Folders that the labels tell apart and the images do not", line)

    def as_warnings(self) -> list[str]:
        return [_listing(heading, lines, self._counts[heading]) for heading, lines in self._lines.items()]


def _combinations(classes: Collection[str]) -> list[str]:
    """The classes that seem to be lists of others.

    >>> _combinations(["dent", "rust", "dent rust", "hole|rust", "green glass", "glass", "tench, Tinca tinca"])
    ['dent rust', 'hole|rust']
    """
    parts = {name: frozenset(filter(None, re.split(r"[\s,;|+/&]+", name))) for name in classes}
    lists = {name: words for name, words in parts.items() if len(words) > 1}
    alone, orders = {word for words in parts.values() if len(words) == 1 for word in words}, Counter(lists.values())
    # Names of several words seldom outnumber their words, and combinations soon do.
    are_many = len(lists) > len(frozenset().union(*lists.values())) and len(set(map(len, parts.values()))) > 2
    return [
        name
        for name, words in lists.items()
        if are_many
        or words <= alone
        or orders[words] > 1
        or re.search(r"[|;]|\S,\S", name)
        or (all(part.strip() in parts for part in name.split(",")) and "," in name)
    ]


def _less_a_letter(name: str) -> list[str]:
    """Each spelling of a name with one letter left out. Short and numbered names get none: they differ on purpose.

    >>> "plastc" in _less_a_letter("plastic"), _less_a_letter("cart"), _less_a_letter("class 10")
    (True, [], [])
    """
    is_word = len(name) > 5 and name.replace(" ", "").isalpha()
    return sorted({name[:at] + name[at + 1 :] for at in range(len(name))}) if is_word else []


def _listing(heading: str, lines: list[str], count: int) -> str:
    more = [f"and {count - MOST_LISTED:,} more"] if count > MOST_LISTED else []
    shown = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines)
    return "\n  ".join([f"{heading}: {count:,}", *shown, *more])
