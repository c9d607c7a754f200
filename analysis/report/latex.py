"""Sets cells of plain text as LaTeX tables that need no package, and fit a page even with long names."""

import math
import re
from collections.abc import Iterator, Sequence

_ESCAPES = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {letter: "{" + letter + "}" for letter in "[]*`"}  # After a row's end, [ and * are its options.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
    }
)
_LIGATURE = re.compile(r"([-',])(?=\1)")
_PIECE = re.compile(r"[^/_ -]{1,14}[/_ -]*|[/_ -]+")
"""A wrapped cell may break after each of these, so that a path or a long word breaks too."""

# Lengths are in letters, each half an em wide. The page is that of the class `article` with margins of an inch.
_PAGE_WIDTH, _PAGE_LINES = 92, 42
_PADDING = 3
_NARROWEST = 20


def tabulars(lines: Sequence[Sequence[str]], is_text: Sequence[bool], may_split_columns: bool) -> str:
    """One `tabular`, or several if the table is larger than a page, since TeX cannot break one itself.

    The first of `lines` is the heading.
    """
    bands = _bands(lines, is_text) if may_split_columns else [list(range(len(is_text)))]
    return "\n\n\\medskip\n".join(
        tabular
        for band in bands
        for tabular in _tabulars([[cells[at] for at in band] for cells in lines], [is_text[at] for at in band])
    )


def _bands(lines: Sequence[Sequence[str]], is_text: Sequence[bool]) -> list[list[int]]:
    """Groups of columns that each fit the page. A first column of names is repeated in each."""
    longest = [max(map(len, column)) for column in zip(*lines, strict=True)]
    least = [_PADDING + (min(n, _NARROWEST) if text else n) for n, text in zip(longest, is_text, strict=True)]
    key = [0] * is_text[0]
    bands = [[0]]
    for at in range(1, len(is_text)):
        if sum(least[column] for column in [*bands[-1], at]) > _PAGE_WIDTH:
            bands.append(key.copy())
        bands[-1].append(at)
    return bands


def _tabulars(lines: Sequence[Sequence[str]], is_text: Sequence[bool]) -> Iterator[str]:
    heading, *rows = lines
    widths = _wrapped_widths(lines, is_text)
    alignment = "".join(
        f"p{{{width / 2:g}em}}" if width else "l" if text else "r" for width, text in zip(widths, is_text, strict=True)
    )

    def line(cells: Sequence[str], texts: Sequence[bool]) -> str:
        return " & ".join(map(_cell, cells, texts, widths)) + r" \\"

    top = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", line(heading, [True] * len(heading)), r"\hline"]
    for page in _pages(rows, widths):
        yield "\n".join([*top, *(line(row, is_text) for row in page), r"\hline", r"\end{tabular}"])


def _wrapped_widths(rows: Sequence[Sequence[str]], is_text: Sequence[bool]) -> list[int | None]:
    """The width at which each column wraps, or None. Long text columns share the room that the others leave."""
    longest = [max(map(len, column)) for column in zip(*rows, strict=True)]
    wraps = [text and length > _NARROWEST for text, length in zip(is_text, longest, strict=True)]
    room = _PAGE_WIDTH - sum(_PADDING + length * (not wrap) for length, wrap in zip(longest, wraps, strict=True))
    width = max(room // max(sum(wraps), 1), _NARROWEST)
    return [width if wrap and length > width else None for length, wrap in zip(longest, wraps, strict=True)]


def _pages(rows: Sequence[Sequence[str]], widths: Sequence[int | None]) -> Iterator[list[Sequence[str]]]:
    page: list[Sequence[str]] = []
    used = 0
    for row in rows:
        lines = max(math.ceil(1.1 * len(cell) / width) if width else 1 for cell, width in zip(row, widths, strict=True))
        if page and used + lines > _PAGE_LINES:
            yield page
            page, used = [], 0
        page.append(row)
        used += max(lines, 1)
    yield page


def _cell(text: str, is_text: bool, width: int | None) -> str:
    if not is_text:
        return re.sub(r"(?<!\d)-", "$-$", text.translate(_ESCAPES))
    if not width:
        return _escaped(text)
    pieces = (_escaped(piece) + r"\allowbreak{}" * (piece[-1] != " ") for piece in _PIECE.findall(text))
    # Unlike \raggedright, this leaves \\ alone, which must still end the row.
    return r"\rightskip=0pt plus 1fil\hangindent=1em\relax " + "".join(pieces).removesuffix(r"\allowbreak{}")


def _escaped(text: str) -> str:
    return _LIGATURE.sub(r"\1{}", text.translate(_ESCAPES))
