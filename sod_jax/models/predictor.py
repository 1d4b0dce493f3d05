"""A loaded model, and the stages that every photo goes through: read, prepare, forward, finish."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image

from sod_jax.errors import SodError, explain_out_of_memory
from sod_jax.imaging.reading import Source, read_photo
from sod_jax.imaging.resizing import resize_photo
from sod_jax.models.inference import Inference
from sod_jax.models.streaming import stream

Forward = Callable[[Any, jax.Array], jax.Array]  # weights, uint8 (N, side, side, 3) -> (N, h, w)


class Stages(NamedTuple):
    """What one kind of model does in the stages that differ between kinds."""

    forward: Forward  # hashable, so that equal ones share a compilation
    finish: Callable[[Image.Image, np.ndarray], np.ndarray]  # a photo and its output -> its map
    accelerator_batch: int  # images to a device


@dataclass(frozen=True)
class WithMirror:
    """The mean of `forward` on a photo and on its mirror image."""

    forward: Forward

    def __call__(self, weights: Any, pixels: jax.Array) -> jax.Array:
        both = self.forward(weights, jnp.concatenate([pixels, pixels[:, :, ::-1]]))
        plain, mirrored = both.reshape(2, pixels.shape[0], *both.shape[1:])
        return (plain + mirrored[:, :, ::-1]) / 2


class Predictor:
    """A loaded model. Get one from `sod_jax.load`.

    Attributes:
        name: what tables call it.
        inference: the size, the flip and the precision that it runs with.
        provenance: how its weights came about.
        digest: differs between any two sets of weights that came from files.
        batch_size: images to a device in a stream; None suits most.
    """

    def __init__(
        self,
        name: str,
        stages: Stages,
        inference: Inference,
        weights: Any = (),
        provenance: dict[str, Any] | None = None,
        digest: str = "",
    ) -> None:
        assert inference.size, "a predictor's size is settled when it is loaded"
        self.name, self.stages, self.inference, self.side = name, stages, inference, inference.size
        self.provenance, self.digest = provenance or {}, digest or name
        self.batch_size: int | None = None
        self.weights = jax.device_put(weights, _sharding(1, PartitionSpec()))

    def predict(self, image: Source) -> np.ndarray:
        """The map of one photo: float32 (H, W) in 0..1, at its upright size.

        Args:
            image: a path, encoded bytes, a binary file object, a PIL image or an RGB array.
        """
        photo = read_photo(image)
        with explain_out_of_memory("use a smaller size, or a smaller photo"):
            output = np.asarray(self.forward(self.prepare(photo)[None]))[0]
            return self.finish(photo, output)

    def predict_many(self, images: Iterable[Source]) -> Iterator[np.ndarray]:
        """`predict` for a stream of any length: batched, in order, in flat memory.

        Args:
            images: an iterable of what `predict` takes, or an array (N, H, W, 3).
        """
        is_one_array = hasattr(images, "shape") and not _is_stack(images.shape)
        is_one = isinstance(images, str | bytes | PathLike | Image.Image) or hasattr(images, "read")
        if is_one or is_one_array:
            raise TypeError("predict_many takes several images; for one, call predict")
        return stream(self, map(_snapshot, images), lambda x: x, lambda _, __, saliency: saliency)

    def prepare(self, photo: Image.Image) -> np.ndarray:
        """What the model sees of a photo: uint8 (side, side, 3)."""
        return resize_photo(photo, self.side)

    def forward(self, pixels: Any) -> jax.Array:
        """The raw output for uint8 (N, side, side, 3), on all devices if their number divides N."""
        forward = WithMirror(self.stages.forward) if self.inference.flip else self.stages.forward
        devices = jax.local_device_count()
        if devices == 1 or len(pixels) % devices:
            return _forward(forward, None, self.weights, pixels)
        by_image = _sharding(devices, PartitionSpec("images"))
        pixels = jax.device_put(pixels, by_image)
        return _forward(forward, by_image.mesh, self._replicated_weights, pixels)

    def finish(self, photo: Image.Image, output: np.ndarray) -> np.ndarray:
        """One photo's raw output as its map."""
        return self.stages.finish(photo, output)

    def images_in_a_batch(self, to_a_device: int | None = None) -> int:
        """Over all devices, for `to_a_device` or else `batch_size`, or else what suits them."""
        usual = 1 if jax.default_backend() == "cpu" else self.stages.accelerator_batch
        each = to_a_device or self.batch_size or usual
        if each < 1:
            raise SodError(f"the batch size must be at least 1, not {each}")
        return each * jax.local_device_count()

    @cached_property
    def _replicated_weights(self) -> Any:
        return jax.device_put(self.weights, _sharding(jax.local_device_count(), PartitionSpec()))


def _is_stack(shape: tuple[int, ...]) -> bool:
    """Whether an array is (N,) of paths, (N, H, W, C) or grey (N, H, W), and not one photo."""
    return len(shape) in (1, 4) or (len(shape) == 3 and min(shape[1:]) > 4)


def _snapshot(image: Source) -> Source:
    """Take the content now, in case the stream closes the file or reuses one buffer."""
    if isinstance(image, str | bytes | PathLike):
        return image
    return image.read() if hasattr(image, "read") else read_photo(image).copy()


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
