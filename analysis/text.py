"""Numbers and names as people read them."""

import re
from collections.abc import Iterable, Sequence

from lookback.core.spans import describe_span

UNKNOWN = "n/a"


def printable(text: str, longest: int | None = None) -> str:
    r"""Spell out control characters, and shorten the middle, since names often differ only at one end.

    >>> printable("a\x1b[2Jb"), printable("camera-north-12", 9)
    ('a\\x1b[2Jb', 'came…h-12')
    """
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    if longest is None or len(text) <= longest:
        return text
    return f"{text[: longest // 2]}…{text[-((longest - 1) // 2) :]}"


def told_apart(names: Sequence[str], longest: int) -> list[str]:
    """Shorten names that are shown together, and keep the parts in which they differ. No two results are alike.

    >>> told_apart([f"factory-hall/line-{line}/inspection-camera" for line in (1, 2)], 20)
    ['factor…line-1/insp…', 'factor…line-2/insp…']
    """
    whole = [printable(name) for name in names]
    short = [printable(name, longest) for name in whole]
    if len(set(short)) < len(set(whole)):
        short = [_around_differences(name, whole, longest) for name in whole]
    found: list[str] = []
    for stem in short:
        name, copies = stem, 1
        while name in found:
            name = f"{stem} ({(copies := copies + 1)})"
        found.append(name)
    return found


def _around_differences(name: str, others: Sequence[str], longest: int) -> str:
    """The start of `name`, and as much as fits around each place where it parts from one of `others`."""
    forks = {0} | {_first_difference(name, other) for other in others if other != name}
    distances = [min(abs(place - fork) for fork in forks) for place in range(len(name))]
    for reach in range(longest, -1, -1):
        kept = "".join(letter if far <= reach else "\0" for letter, far in zip(name, distances, strict=True))
        if len(text := re.sub("\0+", "…", kept)) <= longest:
            return name if len(name) <= longest else text
    return printable(name, longest)


def _first_difference(one: str, other: str) -> int:
    differing = (place for place, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def source_name(source: str | None) -> str:
    return source or "(no source)"


def mean_and_sd(mean: float | None, sd: float | None) -> str | None:
    """A mean and its standard deviation in percent, as papers print them.

    >>> mean_and_sd(0.8166, 0.0111), mean_and_sd(0.5, None), mean_and_sd(None, None)
    ('81.66 ± 1.11', '50.00', None)
    """
    return " ± ".join(f"{share * 100:.2f}" for share in (mean, sd) if share is not None) or None


def duration(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else describe_span(seconds)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def too_late(labels: int) -> str:
    return (
        f"{counted(labels, 'label')} came after the wait was over, and could not be used. "
        "To keep such labels, raise it, as in --set wait=365d. That does not bring back an image that has expired."
    )


def listed(names: Iterable[str]) -> str:
    """
    >>> listed("a"), listed("ab"), listed("abc")
    ('a', 'a and b', 'a, b and c')
    """
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def slugs(names: Sequence[str]) -> list[str]:
    """A distinct file name for each of `names`, safe on any system.

    >>> slugs(["delay-paper:p=0.4", "../a", "A"])
    ['delay-paper-p-0.4', 'a', 'a-2']
    """
    found: list[str] = []
    for name in names:
        slug = stem = re.sub(r"[^a-z0-9._]+", "-", name.lower())[-120:].strip("-.") or "unnamed"
        copies = 1
        while slug in found:
            slug = f"{stem}-{(copies := copies + 1)}"
        found.append(slug)
    return found
