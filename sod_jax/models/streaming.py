"""Many photos through a model's stages: batched, overlapped, in order, and bounded in bytes."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from sod_jax.bands import join_bands
from sod_jax.errors import SodError, explain_out_of_memory
from sod_jax.imaging.reading import Source, count_pixels, one_at_a_time_if_large, read_photo
from sod_jax.levels import to_levels
from sod_jax.parallel import WORKERS, batched, parallel_map

BYTES_IN_FLIGHT = 600_000_000
_BYTES_A_PIXEL = 8  # four for the decoded photo, and four for its map
_BATCHES_IN_FLIGHT = 3  # one is being read, one computed and one finished
# One batch computes while another is copied, or leaves a core idle. More would only take memory.
_DEVICES = threading.Semaphore(2)


class Answer(NamedTuple):
    """What a model computes for one photo."""

    output: np.ndarray
    suspicion: np.ndarray | None = None  # its clues, if they suggest an empty scene


class Finding(NamedTuple):
    """What a model makes of one photo."""

    values: np.ndarray  # its map, as uint8 or as float32 in 0..1
    is_empty: bool = False  # the scene seems to have no subject

    @property
    def saliency(self) -> np.ndarray:
        return self.values / np.float32(255) if self.values.dtype == np.uint8 else self.values

    @property
    def levels(self) -> np.ndarray:
        if self.values.dtype == np.uint8:
            return self.values
        return join_bands(lambda rows: to_levels(self.values[rows]), self.values.shape, np.uint8)


class Model(Protocol):
    """The stages, as `Predictor` has them."""

    def prepare(self, photo: Image.Image) -> np.ndarray: ...
    def answer(self, pixels: Any) -> list[Answer]: ...
    def conclude(self, photo: Image.Image, answer: Answer, /) -> Any: ...
    def images_in_a_batch(self, to_a_device: int | None = None) -> int: ...


@dataclass(frozen=True)
class Waiting[Item]:
    """An item whose photo is not yet decoded, and the bytes that it will need."""

    item: Item
    source: Source
    weight: int


@dataclass(frozen=True)
class Prepared[Item]:
    """An item with its photo, and with what the model sees of it."""

    item: Item
    photo: Image.Image
    pixels: np.ndarray


def stream[Item, Output](
    model: Model,
    items: Iterable[Item],
    source_of: Callable[[Item], Source],
    consume: Callable[[Item, Image.Image, Any], Output],
    *,
    batch_size: int | None = None,
    skip: Callable[[Item, SodError], object] | None = None,
    conclude: Callable[[Image.Image, Answer], Any] | None = None,
) -> Iterator[Output]:
    """Yield `consume(item, photo, finding)` for each item, in order.

    Args:
        model: a `Predictor`.
        items: anything. They are taken only as room becomes free.
        source_of: an item's photo.
        consume: is called on several threads.
        batch_size: images to a device, in place of the model's.
        skip: is told of each unreadable photo, which is then left out. Otherwise one is an error.
        conclude: in place of the model's, which makes the `Finding`.
    """
    size = model.images_in_a_batch(batch_size)
    compiling, compiled = threading.Lock(), threading.Event()

    def weigh(item: Item) -> Waiting[Item]:
        source = source_of(item)
        return Waiting(item, source, _BYTES_A_PIXEL * count_pixels(source))

    def prepare(entry: Waiting[Item]) -> Prepared[Item] | None:
        try:
            photo = read_photo(entry.source)
        except SodError as error:
            if skip is None:
                raise
            skip(entry.item, error)
            return None
        return Prepared(entry.item, photo, model.prepare(photo))

    def forward(batch: list[Prepared[Item]], length: int) -> list[Answer]:
        pixels = np.zeros((length, *batch[0].pixels.shape), np.uint8)
        pixels[: len(batch)] = [entry.pixels for entry in batch]
        with nullcontext() if compiled.is_set() else compiling, _DEVICES:
            outputs = model.answer(pixels)
            compiled.set()
        return outputs

    def finish(entry: Prepared[Item], answer: Answer) -> Output:
        with one_at_a_time_if_large(entry.photo.size):
            return consume(
                entry.item, entry.photo, (conclude or model.conclude)(entry.photo, answer)
            )

    def run(numbered: tuple[int, list[Waiting[Item]]]) -> list[Output]:
        number, waiting = numbered
        each: Any = pool.map if len(waiting) > 1 else map
        # Short batches are padded, so that all share one compilation. A lone photo is not.
        length = 1 if (number, len(waiting)) == (0, 1) else size
        with explain_out_of_memory(
            f"lower the batch size (now {size} over all devices) or the size"
        ):
            batch = list(filter(None, each(prepare, waiting)))
            return list(each(finish, batch, forward(batch, length))) if batch else []

    batch_limit = BYTES_IN_FLIGHT // _BATCHES_IN_FLIGHT
    batches = batched(map(weigh, items), size, weigh=lambda x: x.weight, limit=batch_limit)
    with ThreadPoolExecutor(WORKERS) as pool:
        outputs = parallel_map(
            run,
            enumerate(batches),
            workers=max(_BATCHES_IN_FLIGHT + 1, WORKERS // size),
            weigh=lambda numbered: sum(entry.weight for entry in numbered[1]),
            limit=BYTES_IN_FLIGHT,
        )
        yield from chain.from_iterable(outputs)
