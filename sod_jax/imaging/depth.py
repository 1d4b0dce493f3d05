"""Images with more than 8 bits a channel, most of which Pillow cuts short or cannot open."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from PIL import Image

# What full brightness may be. The smallest of them that holds a file's values is taken.
MASK_SCALES = (1, 255, 65535)
MAP_SCALES = (1, 255, 1023, 4095, 65535)

NPY_SIGNATURE = b"\x93NUM"


@dataclass(frozen=True)
class DeepImage:
    """The header of such an image, and a way to its values: (H, W) or (H, W, channels)."""

    size: tuple[int, int]
    read: Callable[[], np.ndarray]
    orientation: int = 1
    format: str | None = None
    info: Mapping[Any, Any] = field(default_factory=dict)  # its colours and DPI, as Pillow has them

    def to_pillow(self, scales: Sequence[float] | None) -> Image.Image:
        """8 bits a channel; but with `scales`, a lone channel keeps its values, as labels."""
        values = self.read()
        if values.ndim == 2 and scales:
            return Image.fromarray(values.astype(np.float32))
        if values.ndim == 3 and values.shape[2] in (2, 4):  # alpha has a scale of its own
            alpha = to_8_bit(values[..., -1], MASK_SCALES)
            return Image.fromarray(np.dstack([to_8_bit(values[..., :-1], scales), alpha]))
        return Image.fromarray(to_8_bit(values, scales))


def from_array(array: np.ndarray) -> Image.Image | DeepImage:
    """An array of any type as an image."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise ValueError(f"an array must be (H, W), (H, W, 3) or (H, W, 4), not {array.shape}")
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    return DeepImage((array.shape[1], array.shape[0]), lambda: array)


def open_npy(file: IO[bytes]) -> Image.Image | DeepImage:
    """A NumPy file, less any axes of length one that a network left before its map."""
    array = np.load(file, allow_pickle=False)
    return from_array(array.reshape(array.shape[-2:]) if set(array.shape[:-2]) == {1} else array)


def open_deep_png(
    image: Image.Image, file: IO[bytes], orientation: Callable[..., int]
) -> DeepImage:
    """A 16-bit PNG, whose header Pillow has read."""

    def read() -> np.ndarray:
        from imagecodecs import png_decode

        file.seek(0)
        return png_decode(file.read())

    return DeepImage(image.size, read, orientation(image), "PNG", image.info)


def to_8_bit(values: np.ndarray, scales: Sequence[float] | None = None) -> np.ndarray:
    """Rescale to 0..255 from the smallest of `scales` that holds the values.

    Without `scales` the values are a photo's, whose type says what white is.
    """
    scale = scale_of(values, scales)
    if scale == 255 and values.dtype == np.uint8:
        return values
    scaled = values.astype(np.float32)
    scaled *= 255 / scale
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def scale_of(values: np.ndarray, scales: Sequence[float] | None) -> float:
    """What `to_8_bit` takes as full brightness."""
    peak = float(values.max())
    if not (peak <= 65535 and (values.min() >= 0 or _only_rings(values, peak, bool(scales)))):
        raise ValueError("its values must lie in 0..1, 0..255 or 0..65535")
    # Floats that were resized or filtered overshoot their scale a little.
    reach = peak / 1.25 if values.dtype.kind == "f" and peak % 1 else peak
    scale = next(s for s in scales or _photo_scales(values.dtype) if s >= reach)
    if not scales:
        _refuse_unused_bits(peak, scale, values.dtype)
    return scale


def _only_rings(values: np.ndarray, peak: float, is_map: bool) -> bool:
    """Whether the values below 0 are what resampling leaves beside an edge."""
    has_usual_peak = 0 < peak <= 1.25 or 200 <= peak <= 320
    if values.dtype.kind != "f" or not has_usual_peak or values.min() < -peak / 4:
        return False
    return is_map or values.clip(None, 0).mean() > -peak / 200  # a bright photo in -1..1 has more


def _photo_scales(dtype: np.dtype) -> Sequence[int]:
    if dtype.kind not in "iu":
        return MASK_SCALES
    return (65535,) if (dtype.kind, dtype.itemsize) == ("u", 2) else (255, 65535)


def _refuse_unused_bits(peak: float, scale: float, dtype: np.dtype) -> None:
    """Sensors of 8 to 14 bits leave a wider type nearly black, and nothing says how many."""
    is_plain = scale == 1 or (scale == 255 and dtype.kind != "f")
    if not is_plain and (0 < peak < scale / 16 or 16320 <= peak <= 16383):
        raise ValueError(
            f"its {dtype.name} values only reach {peak:g} of {scale}, as 10-bit, 12-bit and HDR "
            f"photos' do, so it would read as dark; stretch it to 0..{scale}, or save it in 8 bits"
        )
