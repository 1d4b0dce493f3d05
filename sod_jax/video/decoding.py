"""A video's frames, upright, with their times."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from sod_jax.errors import SodError
from sod_jax.imaging.reading import MAX_PIXELS, Record
from sod_jax.video.clips import Clip, Colours, Frame
from sod_jax.video.containers import explain_failure, open_container

logger = logging.getLogger(__name__)

# Without these, every conversion darkens the picture a little and leaves colours in blocks.
ACCURATE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_UNTAGGED = Colours(2, 2, 2, 0)
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own drop WebM's alpha


@contextmanager
def open_video(source: Path | Record) -> Iterator[Clip]:
    """The first video stream that is no cover picture."""
    with open_container(source) as container:
        cover = av.stream.Disposition.attached_pic
        stream = next((x for x in container.streams.video if not x.disposition & cover), None)
        if stream is None or stream.codec_context is None:
            raise SodError(f"{source} holds no video that can be decoded")
        if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
            raise SodError(f"{source} is over the limit of {MAX_PIXELS // 10**6} megapixels")
        if container.streams.subtitles:
            logger.warning("the subtitles of %s are not carried over", source)
        tags = _colours_of(stream.codec_context)  # a decoder may forget them
        with closing(_decode(source, container, stream)) as decoded:
            first = next(decoded, None)
            if first is None:
                raise SodError(f"{source} has no frames")
            colours = _settle_colours(first, tags)
            yield _describe(source, container, stream, colours, first, chain([first], decoded))


def _colours_of(tagged: Any) -> Colours:
    return Colours(tagged.color_primaries, tagged.color_trc, tagged.colorspace, tagged.color_range)


def _settle_colours(frame: Any, tags: Colours) -> Colours:
    """The frame's tags, and where it has none the stream's."""
    pairs = zip(_colours_of(frame), tags, _UNTAGGED, strict=True)
    colours = Colours(*(other if own == unset else own for own, other, unset in pairs))
    return colours._replace(matrix=1, range=1) if frame.format.is_rgb else colours


def _decode(source: Path | Record, container: Any, stream: Any) -> Any:
    decoder = stream.codec_context
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    if tags.get("alpha_mode") == "1" and decoder.name in _ALPHA_DECODERS:
        decoder = av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    with explain_failure(f"decode {source}"):
        for packet in container.demux(stream):
            for frame in decoder.decode(packet):
                if packet.is_corrupt or frame.is_corrupt:
                    raise SodError(f"{source} is damaged or cut short")
                yield frame


def _describe(
    source: Path | Record,
    container: Any,
    stream: Any,
    colours: Colours,
    first: Any,
    decoded: Iterator[Any],
) -> Clip:
    if first.interlaced_frame:
        raise SodError(f"{source} is interlaced, so each frame shows two moments; deinterlace it")
    rate = Fraction(stream.average_rate or stream.guessed_rate or 25)
    shape, turn = Fraction(stream.sample_aspect_ratio or 1), _turn_of(source, first)
    is_sideways, components = turn[0][0] == 0, first.format.components
    is_deep, has_alpha = components[0].bits > 8, any(x.is_alpha for x in components)
    timed = _with_times(source, decoded, stream.time_base, rate)
    converter = VideoReformatter()

    def convert(frame: Any, start: Fraction, duration: Fraction) -> Frame:
        if (frame.width, frame.height) != (first.width, first.height):
            raise SodError(f"{source} changes its size at {float(start):.2f} s")
        if not frame.format.is_rgb:
            frame.colorspace, frame.color_range = colours[2:]
        # Deep colours go through planes, since FFmpeg garbles packed ones when it is `ACCURATE`.
        name = (("rgb24", "rgba"), ("gbrp16le", "gbrap16le"))[is_deep][has_alpha]
        pixels = _upright(converter.reformat(frame, format=name, interpolation=ACCURATE), turn)
        if not is_deep:
            return Frame(Image.fromarray(pixels), start, duration)
        levels = ((np.minimum(pixels, 65407) + 128) >> 8).astype(np.uint8)
        remainder = np.minimum(pixels[..., :3], 65407)  # whose low byte, signed, is what is left
        return Frame(Image.fromarray(levels), start, duration, remainder.astype(np.int8))

    return Clip(
        str(source),
        (convert(*entry) for entry in timed),
        stream.frames or round((container.duration or 0) * rate / av.time_base),
        (first.height, first.width) if is_sideways else (first.width, first.height),
        stream.time_base,
        rate,
        pixel_shape=1 / shape if is_sideways else shape,
        colours=colours,
        is_deep=is_deep,
        has_alpha=has_alpha,
        file=source,
    )


def _with_times(
    source: Path | Record, decoded: Iterator[Any], tick: Fraction, rate: Fraction
) -> Iterator[tuple[Any, Fraction, Fraction]]:
    """Each frame lasts until the next one starts. One that lasts no time is never shown."""
    frame: Any
    ticks = max(round(1 / rate / tick), 1)
    for frame, following in pairwise(chain(decoded, [None])):
        if frame.pts is None or (following and (following.pts or 0) < frame.pts):
            raise SodError(f"the timestamps of {source} are missing or out of order")
        if following and following.pts == frame.pts:
            continue
        if following:
            ticks = following.pts - frame.pts
        elif frame.duration > 1:  # a live recording gives its last frame one tick, or none
            ticks = frame.duration
        yield frame, frame.pts * tick, ticks * tick


def _turn_of(source: Path | Record, frame: Any) -> np.ndarray:
    """The signs of the display matrix, by which (x, y) @ turn is where a stored pixel is shown."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return np.eye(2)
    turn = np.sign(np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2])
    if np.count_nonzero(turn) != 2:
        raise SodError(f"{source} is turned by {frame.rotation} degrees, not by a right angle")
    return turn


def _upright(frame: Any, turn: np.ndarray) -> np.ndarray:
    pixels = frame.to_ndarray()
    pixels = pixels.swapaxes(0, 1) if turn[0][0] == 0 else pixels
    across, down = turn.sum(0).astype(int)
    return np.ascontiguousarray(pixels[::down, ::across])
