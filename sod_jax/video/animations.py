"""Animated GIF, WebP, PNG and AVIF, which need no extra."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

from sod_jax.errors import SodError
from sod_jax.imaging.reading import Record, open_image, read_photo
from sod_jax.outputs.file_types import FileType
from sod_jax.outputs.pictures import fit_for, pillow_options, require_fit
from sod_jax.outputs.stamps import Stamp, sealed, sealed_png
from sod_jax.video.clips import Clip, Frame, open_bytes

MOST_PIXELS = 250_000_000  # over all frames of one output, since Pillow holds them together
_MILLISECOND = Fraction(1, 1000)
_TOO_SHORT, _UNSTATED = 10, 100  # browsers show a frame of up to 10 milliseconds for 100


@contextmanager
def open_animation(source: Path | Record) -> Iterator[Clip]:
    """The frames as a viewer shows them."""
    image: Any
    with open_image(source) as image:
        numbers = range(bool(image.info.get("default_image")), image.n_frames)
        # Pillow does not read an AVIF's count, and most of them loop.
        plays = image.info.get("loop", 0 if image.format == "AVIF" else 1)
        if image.format == "GIF" and image.info.get("loop"):  # it counts the repeats
            plays += 1
        is_gif = image.format == "GIF"
    with open_bytes(source) as file:  # a GIF has no count of its frames, only an end mark
        if is_gif and not file.read().rstrip(b"\0\r\n ").endswith(b";"):
            raise SodError(f"{source} is cut short: it has no end mark")
    first = read_photo(source)
    frames = _read_frames(source, numbers)
    with ExitStack() as cleanup:
        cleanup.callback(frames.close)
        yield Clip(
            str(source),
            frames,
            len(numbers),
            first.size,
            _MILLISECOND,
            Fraction(25),
            0 if plays > 65535 else plays,
            has_alpha=first.has_transparency_data,
        )


def _read_frames(source: Path | Record, numbers: range) -> Any:
    image: Any
    with open_image(source) as image:
        start = Fraction(0)
        for number in numbers:
            image.seek(number)
            picture = read_photo(image)
            stated = round(image.info.get("duration", 0))
            duration = (stated if stated > _TOO_SHORT else _UNSTATED) * _MILLISECOND
            yield Frame(picture, start, duration)
            start += duration


def encode_animation(
    clip: Clip, frames: Iterable[Frame], file_type: FileType, stamp: Stamp, *, exact: bool
) -> bytes:
    """A sealed file with the clip's timing. `exact` is as for `encode_picture`."""
    require_fit(clip.size, file_type)
    step = 10 if file_type.name == "gif" else 1  # milliseconds
    images: list[Image.Image] = []
    durations: list[int] = []
    for frame in frames:
        if max(clip.count, len(images) + 1) * clip.size[0] * clip.size[1] > MOST_PIXELS:
            raise SodError(
                f"an animation may have {MOST_PIXELS // 10**6} megapixels over all its frames; "
                "write a video, such as --out out.webm"
            )
        # Each time is rounded, and not each duration, so that the errors do not add up.
        start, end = (round(1000 * x / step) for x in (frame.start, frame.start + frame.duration))
        if durations and durations[-1] <= _TOO_SHORT:
            durations[-1] += step * (end - start)
        else:
            images.append(fit_for(frame.image, file_type))
            durations.append(step * (end - start))
    durations[-1] = max(durations[-1], _TOO_SHORT + step)
    if file_type.name != "gif":  # a GIF's first frame may have a mode of its own
        images = [x if x.mode == images[-1].mode else x.convert(images[-1].mode) for x in images]

    options: dict[str, Any] = {"loop": clip.plays, "duration": durations}
    if file_type.name == "png":
        options["compress_level"] = 1
    else:
        options |= pillow_options(images[0], file_type, stamp, exact=exact)
    if file_type.name == "gif":
        options |= {"disposal": 2, "loop": {0: 0, 1: None}.get(clip.plays, clip.plays - 1)}
    file = BytesIO()
    images[0].save(file, file_type.name, save_all=True, append_images=images[1:], **options)
    return (
        sealed_png(file.getvalue(), stamp) if file_type.name == "png" else sealed(file.getvalue())
    )
