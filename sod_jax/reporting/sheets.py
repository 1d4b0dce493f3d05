"""Grids of small pictures."""

from collections.abc import Sequence

from PIL import Image, ImageDraw

from sod_jax.data.dataset import Dataset, Pair
from sod_jax.evaluation.pictures import collect_pictures
from sod_jax.evaluation.sources import MapSource
from sod_jax.imaging.reading import read_photo
from sod_jax.imaging.resizing import thumbnail
from sod_jax.parallel import batched

_GAP, _CAPTION = 6, 18

Tile = tuple[Image.Image, str]  # a picture and its caption


def grid(rows: Sequence[Sequence[Tile]]) -> Image.Image:
    """Lay thumbnails out in rows, each over its caption."""
    width = max(picture.width for row in rows for picture, _ in row)
    heights = [max(picture.height for picture, _ in row) + _CAPTION + _GAP for row in rows]
    size = (_GAP + (width + _GAP) * max(map(len, rows)), _GAP + sum(heights))
    sheet, top = Image.new("RGB", size, "white"), _GAP
    for row, height in zip(rows, heights, strict=True):
        for column, (picture, caption) in enumerate(row):
            cell = Image.new("RGB", (width, picture.height + _CAPTION), "white")
            cell.paste(picture)
            ImageDraw.Draw(cell).text((0, picture.height + 2), caption, "black", font_size=12)
            sheet.paste(cell, (_GAP + column * (width + _GAP), top))
        top += height
    return sheet


def comparison_sheet(dataset: Dataset, source: MapSource) -> Image.Image:
    """A column for each pair of a small dataset: its photo, its mask and its map."""
    columns = [
        [(x.photo or x.mask, x.name), (x.mask, "mask"), (x.maps[source.name], "map")]
        for x in collect_pictures(dataset, [source], 192)
    ]
    return grid(list(zip(*columns, strict=True)))


def contact_sheet(dataset: Dataset, shown: Sequence[tuple[Pair, str]]) -> Image.Image:
    """Each photo beside its mask, as the reader sees them, with a remark on the mask."""
    tiles = []
    for pair, remark in shown:
        tiles += [(thumbnail(read_photo(pair.photo), 160), pair.name)] if pair.photo else []
        tiles.append((thumbnail(dataset.read_mask(pair).values, 160), remark or "mask"))
    return grid(list(batched(tiles, 8)))
