"""Carrying a video's sound over to another file."""

import logging
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from sod_jax.errors import SodError

logger = logging.getLogger(__name__)

# What players expect in each container. The first is also what other sound is converted to.
_CODECS = {
    "mp4": ("aac", "mp3", "ac3", "eac3", "alac", "flac", "opus"),
    "mov": ("aac", "mp3", "ac3", "eac3", "alac", "pcm"),
    "webm": ("libopus", "opus", "vorbis"),
    "mkv": ("aac", "mp3", "ac3", "eac3", "alac", "flac", "opus", "vorbis", "pcm_s16le", "dts"),
}


class Sound:
    """Every sound track of `source`, copied where `output` can hold it, and else converted."""

    def __init__(self, name: str, source: Any, output: Any, type_name: str) -> None:
        self._output, self._targets, self._converted = output, {}, set()
        tracks = [track for track in source.streams.audio if track.codec_context]
        if len(tracks) < len(source.streams.audio):
            if not tracks:
                raise SodError(f"the sound of {name} is in a format that cannot be read")
            logger.warning("%s has a further sound track that cannot be read, and is lost", name)
        for track in tracks:
            if track.codec_context.codec.canonical_name.startswith(_CODECS[type_name]):
                target = output.add_stream_from_template(track)
            else:
                layout = {1: "mono", 6: "5.1", 8: "7.1"}.get(track.channels, "stereo")
                target = output.add_stream(_CODECS[type_name][0], 48000, layout=layout)
                target.bit_rate = 80_000 * target.channels
                self._converted.add(track.index)
            target.metadata.update({k: v for k, v in track.metadata.items() if k == "language"})
            self._targets[track.index] = target
        self._packets: Iterator[Any] = source.demux(tracks) if tracks else iter(())

    def write_until(self, seconds: Fraction | None) -> None:
        """Keep pace with the picture, so that nothing piles up in memory. None writes the rest."""
        for packet in self._packets:
            start = None if packet.pts is None else packet.pts * packet.time_base
            index = packet.stream.index
            if index in self._converted:
                for samples in packet.decode():
                    self._output.mux(self._targets[index].encode(samples))
            elif packet.size:
                packet.stream = self._targets[index]
                self._output.mux(packet)
            if seconds is not None and start is not None and start >= seconds:
                return
        while self._converted:
            self._output.mux(self._targets[self._converted.pop()].encode(None))
