"""One video or animation, from its file to its output."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any

from PIL import Image

from sod_jax.errors import SodError, require
from sod_jax.imaging.colour_spaces import without_profile
from sod_jax.imaging.high_range import HLG, PQ, to_high_range
from sod_jax.imaging.reading import Record
from sod_jax.models.predictor import Predictor
from sod_jax.models.steadying import steady_stream
from sod_jax.models.streaming import Finding
from sod_jax.outputs.stamps import Stamp
from sod_jax.parallel import progress
from sod_jax.prediction.destinations import deliver
from sod_jax.prediction.planning import Job
from sod_jax.rendering.backgrounds import Picture
from sod_jax.rendering.style import Style
from sod_jax.video.animations import encode_animation, open_animation
from sod_jax.video.clips import BT709, Clip, Frame, needs_vp9
from sod_jax.video.frame_folders import write_frames


def write_clip(model: Predictor, job: Job, style: Style, stamp: Stamp) -> int:
    """Write the job's output, and return how many of its frames seem to have no subject."""
    if style.crop:
        raise SodError(f"{job.source} moves, so its subject has no one box; leave out --crop")
    if job.file_type.is_video:
        require("av", extra="video")
    empty: list[None] = []
    with _open(job) as clip:
        style = _fit_to_colours(clip, job, style)
        if needs_vp9(job.file_type, style.is_transparent) or not job.file_type.is_video:
            clip = clip.with_square_pixels()
        if style.is_exact:  # a map's levels are no colours
            clip = replace(clip, colours=BT709, is_deep=False)
        with closing(_draw(model, clip, style, lambda: empty.append(None))) as drawn:
            frames = progress(drawn, clip.count, job.source.name, unit="frames")
            if job.is_frames:
                write_frames(job.output, frames, stamp)
            elif job.file_type.is_video:
                from sod_jax.video.encoding import write_video

                if job.kind == "animation":  # a video holds no profile
                    frames = (replace(x, image=without_profile(x.image)) for x in frames)
                write_video(job.output, clip, frames, job.file_type, stamp)
            else:
                content = encode_animation(clip, frames, job.file_type, stamp, exact=style.is_exact)
                deliver(job.output, content)
    return len(empty)


def _open(job: Job) -> AbstractContextManager[Clip]:
    if job.kind == "animation":
        return open_animation(job.source)
    require("av", extra="video")
    from sod_jax.video.decoding import open_video

    return open_video(job.source)


def _fit_to_colours(clip: Clip, job: Job, style: Style) -> Style:
    """Refuse what the output's type would show wrongly, and match a background to the clip."""
    is_high_range = clip.colours.transfer in (PQ, HLG) and not style.is_exact
    if is_high_range and not job.file_type.is_video:
        raise SodError(
            f"{clip.name} has a high dynamic range, which {job.file_type.name} cannot keep; "
            "write mov or webm"
        )
    if is_high_range and isinstance(style.background, Picture):
        picture = to_high_range(style.background.in_profile(None), clip.colours.transfer)
        return replace(style, background=Picture(picture))
    return style


def _draw(model: Predictor, clip: Clip, style: Style, note_empty: Callable[[], object]) -> Any:
    def draw(frame: Frame, photo: Image.Image, found: Finding) -> Frame:
        if found.is_empty:
            note_empty()
        remainder = None if style.is_exact else frame.remainder
        if remainder is not None:  # it belongs to the subject, and not to a new background
            remainder = remainder * (found.levels > 127)[..., None]
        return replace(frame, image=model.render(photo, found, style), remainder=remainder)

    def own_image(frame: Frame) -> Record:
        """The reader would copy a bare image, to protect its caller's."""
        return Record(clip.name, lambda: frame.image, "")

    return steady_stream(model, clip.frames, own_image, draw)
