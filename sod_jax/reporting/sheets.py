"""Grids of small pictures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from sod_jax.data.dataset import Pair
from sod_jax.data.images import flatten, read_photo

if TYPE_CHECKING:
    from sod_jax.evaluation.methods import Maps

TILE = 192
_GAP, _CAPTION = 6, 18

Tile = tuple[Image.Image, str]  # a picture and its caption


def thumbnail(image: Image.Image | np.ndarray, side: int = TILE) -> Image.Image:
    """An RGB copy whose longer side is `side`, with none of the original's metadata."""
    picture = flatten(Image.fromarray(image) if isinstance(image, np.ndarray) else image)
    width, height = (max(round(x * side / max(picture.size)), 1) for x in picture.size)
    small = picture.resize((width, height), Image.Resampling.BILINEAR)
    small.info = {}
    return small


def grid(rows: Sequence[Sequence[Tile]]) -> Image.Image:
    """Lay thumbnails out in rows, each over its caption."""
    cell_width = max(picture.width for row in rows for picture, _ in row) + _GAP
    heights = [max(picture.height for picture, _ in row) + _CAPTION + _GAP for row in rows]
    sheet = Image.new(
        "RGB", (_GAP + cell_width * max(map(len, rows)), _GAP + sum(heights)), "white"
    )
    top = _GAP
    for row, height in zip(rows, heights, strict=True):
        for column, (picture, caption) in enumerate(row):
            cell = ImageOps.expand(
                picture, (0, 0, cell_width - _GAP - picture.width, _CAPTION), "white"
            )
            ImageDraw.Draw(cell).text((0, picture.height + 2), caption, "black", font_size=12)
            sheet.paste(cell, (_GAP + column * cell_width, top))
        top += height
    return sheet


def comparisons(maps: "Maps", pairs: Sequence[Pair]) -> list[list[Tile]]:
    """For each pair: its photo, if there is one, its mask, and a method's map."""

    def compare(pair: Pair, levels: np.ndarray) -> list[Tile]:
        photo = [(thumbnail(read_photo(pair.photo)), pair.name)] if pair.photo else []
        mask = maps.dataset.read_mask(pair).values
        return [*photo, (thumbnail(mask), "mask"), (thumbnail(levels), "map")]

    return list(maps.each(pairs, compare))


def comparison_sheet(maps: "Maps", pairs: Sequence[Pair]) -> Image.Image:
    """`comparisons` as one picture, a column to a pair."""
    return grid(list(zip(*comparisons(maps, pairs), strict=True)))
