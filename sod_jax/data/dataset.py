"""The one dataset interface."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from sod_jax.data.images import Record
from sod_jax.data.masks import Mask, read_mask
from sod_jax.errors import SodError


@dataclass(frozen=True, slots=True)
class Pair:
    name: str  # the relative path, without the extension
    photo: Path | Record | None  # None in a set of masks alone
    mask: Path | Record

    def require_photo(self) -> Path | Record:
        assert self.photo is not None, "opened without photos"
        return self.photo


@dataclass(frozen=True)
class Dataset:
    """Pairs in the order of their names. Nothing is decoded until it is asked for."""

    name: str
    origin: str  # tells this set from others of the same name
    pairs: Sequence[Pair]
    foreground: str | None = None

    def __len__(self) -> int:
        return len(self.pairs)

    def read_mask(self, pair: Pair) -> Mask:
        return read_mask(pair.mask, photo=pair.photo, labels=self.foreground)

    def refuse_as_output(self, path: Path) -> None:
        """No output replaces an input, even with --overwrite."""
        files = (x for pair in self.pairs for x in (pair.photo, pair.mask) if isinstance(x, Path))
        if path.exists() and any(path.samefile(file) for file in files):
            raise SodError(f"{path} is part of {self.name}; name another file")

    def subset(self, indices: Sequence[int]) -> Self:
        return replace(self, pairs=[self.pairs[index] for index in indices])
