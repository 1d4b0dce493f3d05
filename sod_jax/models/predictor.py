"""The one predictor interface, for both methods."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from os import PathLike
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image

from sod_jax.data.images import Size, Source, one_at_a_time_if_large, read_photo, resize_photo
from sod_jax.errors import explain_out_of_memory
from sod_jax.parallel import batched, parallel_map

Item = TypeVar("Item")
Output = TypeVar("Output")


class Method(NamedTuple):
    """How a model computes, apart from its weights."""

    side: int  # of the square input
    forward: Callable[[Any, jax.Array], jax.Array]  # weights, uint8 (N, side, side, 3) -> (N, h, w)
    finish: Callable[[np.ndarray, Size], np.ndarray]  # one output -> a map of the photo's size
    accelerator_batch: int  # images to a device


class Predictor:
    """A loaded model. Get one from `sod_jax.load`."""

    def __init__(
        self, name: str, method: Method, weights: Any = (), provenance: dict[str, Any] | None = None
    ) -> None:
        self.name = name
        self.provenance = provenance or {}
        self.method = method
        self.batch_size: int | None = None  # images to a device in a stream; None suits most
        self._weights = jax.device_put(weights, _sharding(1, PartitionSpec()))

    def predict(self, image: Source) -> np.ndarray:
        """A path, PIL image or RGB array -> float32 (H, W) in 0..1, at its upright size."""
        photo = read_photo(image)
        output = self.forward(resize_photo(photo, self.method.side)[None])
        return self.method.finish(np.asarray(output)[0], photo.size)

    def predict_many(self, images: Iterable[Source]) -> Iterator[np.ndarray]:
        """`predict` for a stream of any length: batched, in order, in flat memory."""
        if isinstance(images, str | PathLike):
            raise TypeError("predict_many takes several images; for one, call predict")
        # Arrays are copied now, in case the stream reuses one buffer for every frame.
        sources = (x if isinstance(x, str | PathLike) else read_photo(x).copy() for x in images)
        return self.process(sources, read_photo, lambda _, saliency: saliency)

    def process(
        self,
        items: Iterable[Item],
        read: Callable[[Item], Image.Image | None],
        consume: Callable[[Item, np.ndarray], Output],
    ) -> Iterator[Output]:
        """Yield `consume(item, map)` in order, overlapping `read`, the devices and `consume`.

        Items for which `read` returns None are skipped.
        """
        on_cpu = jax.default_backend() == "cpu"
        each = self.batch_size or (1 if on_cpu else self.method.accelerator_batch)
        size = each * jax.local_device_count()

        def prepare(item: Item) -> tuple[Item, Size, np.ndarray] | None:
            photo = read(item)
            return (item, photo.size, resize_photo(photo, self.method.side)) if photo else None

        def run(batch: list[Any], length: int) -> list[tuple[Item, Size, np.ndarray]]:
            pixels = np.zeros((length, *batch[0][2].shape), np.uint8)
            pixels[: len(batch)] = [entry[2] for entry in batch]
            with explain_out_of_memory(f"lower the batch size (now {each} to a device)"):
                outputs = np.asarray(self.forward(pixels))
            return [(x[0], x[1], output) for x, output in zip(batch, outputs, strict=False)]

        def finish(entry: tuple[Item, Size, np.ndarray]) -> Output:
            item, photo_size, output = entry
            with one_at_a_time_if_large(photo_size):
                return consume(item, self.method.finish(output, photo_size))

        batches = batched(filter(None, parallel_map(prepare, items)), size)
        if (first := next(batches, None)) is None:
            return
        # The first batch compiles alone. Later ones are padded to its size, and run two at a
        # time, so that one computes while the other is copied or leaves a core idle.
        length = size if len(first) > 1 else 1
        later = parallel_map(lambda batch: run(batch, length), batches, workers=2)
        yield from parallel_map(finish, chain(run(first, length), chain.from_iterable(later)))

    def forward(self, pixels: Any) -> jax.Array:
        """The raw output for uint8 (N, side, side, 3), on all devices if their number divides N."""
        devices = jax.local_device_count()
        if devices == 1 or len(pixels) % devices:
            return _forward(self.method.forward, None, self._weights, pixels)
        by_image = _sharding(devices, PartitionSpec("images"))
        pixels = jax.device_put(pixels, by_image)
        return _forward(self.method.forward, by_image.mesh, self._replicated_weights, pixels)

    @cached_property
    def _replicated_weights(self) -> Any:
        return jax.device_put(self._weights, _sharding(jax.local_device_count(), PartitionSpec()))


def _sharding(devices: int, spec: PartitionSpec) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()[:devices]), ("images",)), spec)


@jax.jit(static_argnums=(0, 1))
def _forward(forward: Any, mesh: Any, weights: Any, pixels: Any) -> jax.Array:
    if mesh is not None:
        specs = (PartitionSpec(), PartitionSpec("images"))
        forward = jax.shard_map(
            forward, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False
        )
    return forward(weights, pixels)
