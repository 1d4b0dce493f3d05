"""Small pictures of chosen pairs, with each method's map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from sod_jax.data.dataset import Dataset
from sod_jax.evaluation.counting import levels_of
from sod_jax.evaluation.sources import MapSource
from sod_jax.imaging.reading import read_photo
from sod_jax.imaging.resizing import thumbnail
from sod_jax.parallel import parallel_map


@dataclass(frozen=True)
class Pictures:
    """One pair, at one small size."""

    name: str
    photo: Image.Image | None
    mask: Image.Image
    maps: dict[str, Image.Image]  # by method


def collect_pictures(dataset: Dataset, sources: Sequence[MapSource], side: int) -> list[Pictures]:
    """The pictures of every pair of a small dataset, with `side` as their longer side."""

    def collect(task: Any) -> Pictures:
        pair, *entries = task
        mask = thumbnail(dataset.read_mask(pair).values, side)
        photo = thumbnail(read_photo(pair.photo), side) if pair.photo else None
        maps = {
            source.name: Image.fromarray(levels_of(entry)).resize(
                mask.size, Image.Resampling.BILINEAR
            )
            for source, entry in zip(sources, entries, strict=True)
        }
        return Pictures(pair.name, photo, mask, maps)

    tasks = zip(dataset.pairs, *(source.each(dataset) for source in sources), strict=True)
    return list(parallel_map(collect, tasks))
