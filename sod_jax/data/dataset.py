"""The one dataset interface."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from sod_jax.imaging.depth import MASK_SCALES, to_8_bit
from sod_jax.imaging.maps import by_suffix, deep_whites, own_white, read_map
from sod_jax.imaging.masks import Mask, align, read_mask
from sod_jax.imaging.reading import Record


@dataclass(frozen=True)
class DataOptions:
    """How to read a dataset.

    Attributes:
        foreground: which of the masks' labels count, as `--foreground` takes it.
        image_key: the photo's feature in a TFDS dataset.
        mask_key: the mask's feature in a TFDS dataset.
        targets: further folders beside the masks, such as "edges".
    """

    foreground: str | None = None
    image_key: str = "image"
    mask_key: str = "mask"
    targets: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Pair:
    name: str  # the relative path, without the extension
    photo: Path | Record | None  # None in a set of masks alone
    mask: Path | Record
    targets: tuple[Path, ...] = ()  # in the order of `DataOptions.targets`

    def require_photo(self) -> Path | Record:
        assert self.photo is not None, "opened without photos"
        return self.photo


@dataclass(frozen=True)
class Dataset:
    """Pairs in the order of their names. Nothing is decoded until it is asked for."""

    name: str
    origin: str  # tells this set from others of the same name
    pairs: Sequence[Pair]
    options: DataOptions = DataOptions()
    other_files: Sequence[Path] = ()  # of the same folder: its lists, and its other splits
    place: Path | None = None  # its folder, followed by the name of its split if it is one

    def __len__(self) -> int:
        return len(self.pairs)

    def read_mask(self, pair: Pair) -> Mask:
        return read_mask(pair.mask, photo=pair.photo, labels=self.options.foreground)

    def target_whites(self) -> dict[Path, float]:
        """For each target file of more than 8 bits, the scale that holds its whole folder."""
        whites: dict[Path, float] = {}
        for paths in zip(*(pair.targets for pair in self.pairs), strict=True):
            own = deep_whites(paths, own_white)
            shared = by_suffix(own, max)
            whites |= {path: shared[path.suffix] for path in own}
        return whites

    def read_targets(self, pair: Pair, whites: Mapping[Path, float]) -> list[np.ndarray]:
        """The pair's further targets, as uint8 (H, W). `whites` is from `target_whites`."""

        def read(path: Path) -> Mask:
            if path in whites:
                return Mask(read_map(path, whites[path]), "grey")
            return Mask(to_8_bit(read_map(path), MASK_SCALES), "grey")

        found = list(map(read, pair.targets))
        return [
            align(target, path, pair.require_photo()).values
            for target, path in zip(found, pair.targets, strict=True)
        ]

    def files(self) -> Iterator[Path]:
        """Every file of the dataset, none of which an output may replace."""
        yield from self.other_files
        for pair in self.pairs:
            yield from (x for x in (pair.photo, pair.mask, *pair.targets) if isinstance(x, Path))

    def subset(self, indices: Sequence[int]) -> Self:
        return replace(self, pairs=[self.pairs[index] for index in indices])


def concatenate(datasets: Sequence[Dataset]) -> Dataset:
    """Several sets, which were opened with the same options, as one."""
    if len(datasets) == 1:
        return datasets[0]
    pairs = [replace(pair, name=f"{x.name}/{pair.name}") for x in datasets for pair in x.pairs]
    name, origin = (" + ".join(getattr(x, key) for x in datasets) for key in ("name", "origin"))
    return Dataset(name, origin, pairs, datasets[0].options)
