"""Draws some images of each class as a new model gets them: turned, scaled, and grey or in color."""

import contextlib
import io
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lookback.analysis.text import printable
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.settings.model import ModelSettings
from lookback.learner.model.encoders.pixels import PRETRAINED_SIDE, Decoder, PixelCache, Shape, choose_shape
from lookback.producers.datasets.dataset import UNLABELED, Split
from lookback.producers.datasets.samples import files_at, first_files, first_ranges
from lookback.producers.replay.plan import Plan

_MOST_CLASSES, _FROM_STREAM, _FROM_HOLDOUT = 40, 8, 3
_CELL, _GAP, _NAME_WIDTH, _HEAD = 96, 6, 170, 28
_LONGEST_NAME = 20
_PAGE, _INK = "#dde3ea", "#111111"
"""The page is tinted, so that a white image shows on it."""


def require_fit_path(path: Path, data: str) -> None:
    if path.suffix.lower() != ".png":
        raise LookbackError(f"The sheet is a PNG. Give --sheet a name such as {path.stem or 'sheet'}.png.")
    if path.resolve().is_relative_to(Path(data).expanduser().resolve()):
        raise LookbackError(f"In {data}, the sheet would count as one of the photos. Give --sheet a path outside it.")


def write_sheet(path: Path, plan: Plan, model: ModelSettings) -> str:
    """Returns what it did, in words."""
    shape = _shape(plan.stream, model)
    decoder = Decoder(shape, PixelCache(), model.is_pretrained, first_ranges(plan.stream, model))
    names = dict(enumerate(plan.classes[:_MOST_CLASSES]))
    if (plan.stream.labels == UNLABELED).any():
        names[UNLABELED] = "(no label)"
    blocks = [("Stream", plan.stream, _FROM_STREAM)]
    blocks += [("Holdout set", plan.holdout, _FROM_HOLDOUT)] if plan.holdout else []

    step = _CELL + _GAP
    width = _NAME_WIDTH + sum(count * step + 3 * _GAP for *_, count in blocks)
    sheet = Image.new("RGB", (width, _HEAD + len(names) * step), _PAGE)
    draw, font, left = ImageDraw.Draw(sheet), _font(), _NAME_WIDTH
    for row, name in enumerate(names.values()):
        draw.text((_GAP, _HEAD + row * step + _CELL // 2), printable(name, _LONGEST_NAME), _INK, font, "lm")
    for title, split, count in blocks:
        draw.text((left, _HEAD // 2), title, _INK, font, "lm")
        for row, label in enumerate(names):
            for column, picture in enumerate(itertools.islice(_pictures(split, label, count, decoder), count)):
                sheet.paste(picture, (left + column * step, _HEAD + row * step))
        left += count * step + 3 * _GAP
    sheet.save(file := io.BytesIO(), "PNG", compress_level=1)
    try:
        path.write_bytes(file.getvalue())
    except OSError as error:
        raise LookbackError(f"Cannot write {path}: {error.strerror}. Give --sheet another path.") from None

    some = f"the first {_MOST_CLASSES} classes" if len(plan.classes) > _MOST_CLASSES else "each class"
    who = "a new model with no preprocessing" if model.start or model.preprocess else "the model"
    color = "grey" if shape.channels == 1 else "color"
    return (
        f"Wrote {path}, with images of {some} as {who} sees them: {shape.width} by {shape.height} pixels, in {color}."
    )


def _shape(stream: Split, model: ModelSettings) -> Shape:
    if model.is_pretrained:
        return Shape(side := model.side or PRETRAINED_SIDE, side, 3)
    try:
        return choose_shape(first_files(stream), model.side, model.color)
    except BadRecordError as error:
        raise LookbackError(
            f"None of the first images can be shown. {error} Check the files, or drop --sheet."
        ) from None


def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own font has few accents."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 14)


def _pictures(split: Split, label: int, count: int, decoder: Decoder) -> Iterator[Image.Image]:
    """Images of one class, from all along the split."""
    rows, (height, width, channels) = np.flatnonzero(split.labels == label), decoder.shape
    scale = _CELL / max(height, width)
    for data in files_at(split, rows[:: max(len(rows) // count, 1)].tolist()):
        with contextlib.suppress(BadRecordError):
            picture = Image.frombytes("L" if channels == 1 else "RGB", (width, height), decoder.uncached(data))
            size = max(round(width * scale), 1), max(round(height * scale), 1)
            yield picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX)
