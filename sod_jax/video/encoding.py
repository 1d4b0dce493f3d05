"""Writing frames as a video, with their clip's times, sound, pixel shape and colour tags."""

from collections.abc import Iterable
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from sod_jax.outputs.file_types import FileType
from sod_jax.outputs.stamps import Stamp, blank_seal, seal_file
from sod_jax.outputs.writing import atomic
from sod_jax.video.clips import Clip, Frame, needs_vp9
from sod_jax.video.containers import explain_failure, open_container
from sod_jax.video.decoding import ACCURATE
from sod_jax.video.sound import Sound

_VIDEO_RANGE, _FULL_RANGE = 1, 2


class Codec(NamedTuple):
    name: str
    pixel_format: str
    options: dict[str, str]


def choose_codec(clip: Clip, file_type: FileType, has_alpha: bool) -> Codec:
    """The most widely played one that keeps the clip's size and transparency."""
    depth = "10le" if clip.is_deep else ""
    if has_alpha and file_type.name == "mov":
        return Codec("prores_ks", "yuva444p10le", {"profile": "4444"})
    if needs_vp9(file_type, has_alpha):
        options = {"crf": "20", "b": "0", "deadline": "realtime", "cpu-used": "7", "row-mt": "1"}
        return Codec("libvpx-vp9", "yuva420p" if has_alpha else "yuv420p", options)
    # H.264 and HEVC halve the colours' resolution only at even sizes.
    pixel_format = f"yuv{444 if clip.size[0] % 2 or clip.size[1] % 2 else 420}p{depth}"
    # Without B-frames, each frame's duration is stored as it is.
    if clip.is_deep:
        options = {"crf": "18", "preset": "superfast", "x265-params": "bframes=0:log-level=none"}
        return Codec("libx265", pixel_format, options)
    return Codec("libx264", pixel_format, {"crf": "18", "preset": "superfast", "bf": "0"})


def write_video(
    path: Path, clip: Clip, frames: Iterable[Frame], file_type: FileType, stamp: Stamp
) -> None:
    """The file appears only once it is whole."""
    frames = iter(frames)
    first = next(frames)
    codec = choose_codec(clip, file_type, first.image.has_transparency_data)
    muxer = "matroska" if file_type.name == "mkv" else file_type.name
    # The seal is filled in afterwards, which would spoil Matroska's own checksums.
    options = {"write_crc32": "0"} if muxer == "matroska" else {}
    with atomic(path) as temporary:
        with ExitStack() as cleanup:
            cleanup.enter_context(explain_failure(f"write {path}"))
            file = cleanup.enter_context(temporary.open("wb"))
            output = cleanup.enter_context(av.open(file, "w", muxer, container_options=options))
            output.metadata["comment"] = blank_seal(stamp)
            picture, sound = _Picture(output, clip, codec, muxer), None
            if clip.file:
                source = cleanup.enter_context(open_container(clip.file))
                sound = Sound(clip.name, source, output, file_type.name)
            for frame in chain([first], frames, [None]):
                if sound:
                    sound.write_until(frame.start if frame else None)
                picture.write(frame)
        seal_file(temporary)


class _Picture:
    """The video stream of an output."""

    def __init__(self, output: Any, clip: Clip, codec: Codec, muxer: str) -> None:
        self._output, self._clip, self._converter = output, clip, VideoReformatter()
        self._durations: dict[int, int] = {}
        rate = clip.rate.limit_denominator(1001)
        self._stream = stream = output.add_stream(codec.name, rate, codec.options)
        context, self._pixel_format = stream.codec_context, codec.pixel_format
        context.width, context.height = clip.size
        context.pix_fmt, stream.time_base = codec.pixel_format, clip.tick
        context.time_base, context.sample_aspect_ratio = clip.tick, clip.pixel_shape
        context.color_primaries, context.color_trc = clip.colours[:2]
        # ProRes has no tag for full range, so players would stretch such values again.
        self._range = _VIDEO_RANGE if codec.name == "prores_ks" else clip.colours.range
        context.colorspace, context.color_range = clip.colours.matrix, self._range
        if codec.name == "libx265" and muxer != "matroska":
            context.codec_tag = "hvc1"  # Apple's players open no other

    def write(self, frame: Frame | None) -> None:
        """None writes what the encoder still holds."""
        for packet in self._stream.encode(frame and self._convert(frame)):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._output.mux(packet)

    def _convert(self, frame: Frame) -> Any:
        has_alpha, colours = "yuva" in self._pixel_format, self._clip.colours
        mode = "RGBA" if has_alpha else "L" if frame.image.mode == "L" else "RGB"
        pixels = np.asarray(frame.image if frame.image.mode == mode else frame.image.convert(mode))
        name = {"L": "gray", "RGB": "rgb24", "RGBA": "rgba"}[mode]
        if frame.remainder is not None:
            deep = pixels * np.array([256, 256, 256, 257][: pixels.shape[2]], np.int32)
            deep[..., :3] += frame.remainder
            pixels = deep.clip(0, None).astype(np.uint16)
            name = "gbrap16le" if has_alpha else "gbrp16le"
        source = av.VideoFrame.from_ndarray(pixels, name)
        source.color_range = _FULL_RANGE
        source.colorspace = colours.matrix  # which the converted frame takes over
        converted = self._converter.reformat(
            source,
            format=self._pixel_format,
            dst_color_range=self._range or _VIDEO_RANGE,
            interpolation=ACCURATE,
        )
        converted.color_primaries, converted.color_trc = colours[:2]  # ProRes tags each frame
        tick: Fraction = self._clip.tick
        converted.pts, converted.time_base = round(frame.start / tick), tick
        self._durations[converted.pts] = round(frame.duration / tick)
        return converted
