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
_PIECE = re.compile(r"[^/_ ]{1,14}[/_ ]*|[/_ ]+")
"""A wrapped cell may break after each of these, so that a path or a long word breaks too."""

# Lengths are in letters, each half an em wide. The page is that of the class `article` with margins of an inch.
_PAGE_WIDTH, _PAGE_LINES = 92, 42
_PADDING = 3
_NARROWEST = 20


def tabulars(comment: str, heading: Sequence[str], rows: Sequence[Sequence[str]], is_text: Sequence[bool]) -> str:
    """One `tabular`, or one for each page if the rows need more, since TeX cannot break a `tabular` itself."""
    widths = _wrapped_widths([heading, *rows], is_text)
    alignment = "".join(
        f"p{{{width / 2:g}em}}" if width else "l" if text else "r" for width, text in zip(widths, is_text, strict=True)
    )

    def line(cells: Sequence[str], texts: Sequence[bool]) -> str:
        return " & ".join(map(_cell, cells, texts, widths)) + r" \\"

    top = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", line(heading, [True] * len(heading)), r"\hline"]
    pages = (
        "\n".join([*top, *(line(row, is_text) for row in page), r"\hline", r"\end{tabular}"])
        for page in _pages(rows, widths)
    )
    return f"% {comment}\n" + "\n\n".join(pages) + "\n"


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
