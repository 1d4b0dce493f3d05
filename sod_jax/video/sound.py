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
_PRIMING = Fraction(1, 20)  # seconds before its start that a decoder needs


class Sound:
    """Every sound track of `source`, copied where `output` can hold it, and else converted."""

    def __init__(self, name: str, source: Any, output: Any, type_name: str) -> None:
        self._name, self._output, self._targets, self._converted = name, output, {}, set()
        self._hides_a_start = type_name in ("mp4", "mov")  # through an edit list
        self._latest: dict[int, int] = {}
        tracks = [track for track in source.streams.audio if track.codec_context]
        if len(tracks) < len(source.streams.audio):
            if not tracks:
                raise SodError(f"the sound of {name} is in a format that cannot be read")
            logger.warning("%s has a further sound track that cannot be read, and is lost", name)
        for track in tracks:
            if track.codec_context.codec.canonical_name.startswith(_CODECS[type_name]):
                target = output.add_stream_from_template(track)
            else:
                layout = {1: "mono", 6: "5.1", 8: "7.1"}.get(track.codec_context.channels, "stereo")
                target = output.add_stream(_CODECS[type_name][0], 48000, layout=layout)
                target.codec_context.bit_rate = 80_000 * target.codec_context.channels
                self._converted.add(track.index)
            target.metadata.update({k: v for k, v in track.metadata.items() if k == "language"})
            self._targets[track.index] = target
        self._packets: Iterator[Any] = source.demux(tracks) if tracks else iter(())

    def write_until(self, seconds: Fraction | None) -> None:
        """Keep pace with the picture, so that nothing piles up in memory. None writes the rest."""
        for packet in self._packets:
            start = None if packet.pts is None else packet.pts * packet.time_base
            if packet.stream.index in self._converted:
                self._convert(packet)
            elif packet.size and (self._hides_a_start or (start or 0) >= -_PRIMING):
                self._copy(packet)
            if seconds is not None and start is not None and start >= seconds:
                return
        while self._converted:
            self._output.mux(self._targets[self._converted.pop()].encode(None))

    def _copy(self, packet: Any) -> None:
        index = packet.stream.index
        if packet.dts is not None:  # recorders repeat a time now and then, which MP4 forbids
            later = max(packet.dts, self._latest.get(index, packet.dts - 1) + 1)
            packet.pts = packet.dts = self._latest[index] = later
        packet.stream = self._targets[index]
        self._output.mux(packet)

    def _convert(self, packet: Any) -> None:
        for samples in packet.decode():
            try:
                packets = self._targets[packet.stream.index].encode(samples)
            except ValueError as error:
                raise SodError(
                    f"the sound of {self._name} changes its channels or its rate, so it cannot be "
                    "converted; write the container that it came in"
                ) from error
            self._output.mux(packets)
