"""Frames through a model's stages, with maps that do not flicker."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Protocol

import numpy as np
from PIL import Image

from sod_jax.imaging.reading import Source
from sod_jax.imaging.resizing import resize_map, shrink
from sod_jax.matting.motion import SIDE
from sod_jax.matting.neighbours import LOOKAHEAD, NO_LINK, NOTHING, Link, average, link
from sod_jax.models.streaming import Answer, Finding, Model, stream
from sod_jax.parallel import parallel_map

_SUREST = 8  # logits are clipped here, so that no one frame outvotes many
_VERDICTS_TO_SHOW = 6  # a subject in this many frames in a row ends an empty stretch


class Sketcher(Model, Protocol):
    """The parts of `conclude`, as `Predictor` has them."""

    def is_empty(self, photo: Image.Image, answer: Answer) -> bool: ...
    def sketch(self, photo: Image.Image, output: np.ndarray, is_frame: bool) -> np.ndarray: ...
    def refine(self, photo: Image.Image, sketch: np.ndarray, is_empty: bool) -> Finding: ...


@dataclass
class Sketched:
    """A frame, with its map before its neighbours have had their say."""

    item: Any
    photo: Image.Image
    logits: np.ndarray
    seems_empty: bool
    small_photo: np.ndarray
    small_logits: np.ndarray
    before: Link = NO_LINK
    after: Link = NO_LINK
    starts_a_shot: bool = True


def steady_stream[Item, Output](
    model: Sketcher,
    items: Iterable[Item],
    source_of: Callable[[Item], Source],
    consume: Callable[[Item, Image.Image, Finding], Output],
) -> Generator[Output, None, None]:
    """As `stream`, for frames that follow one another. It holds `LOOKAHEAD` more of them."""

    def sketch(item: Item, photo: Image.Image, answer: Answer) -> Sketched:
        saliency = model.sketch(photo, answer.output, is_frame=True).clip(1e-6, 1 - 1e-6)
        logits = np.log(saliency / (1 - saliency)).clip(-_SUREST, _SUREST)
        small = np.asarray(shrink(photo, (SIDE, SIDE))), resize_map(logits, (SIDE, SIDE))
        return Sketched(item, photo, logits, model.is_empty(photo, answer), *small)

    def finish(settled: tuple[Sketched, np.ndarray, bool]) -> Output:
        frame, mean_logits, is_empty = settled
        # Only the change is of low resolution, so the frame keeps its own detail.
        change = resize_map(mean_logits - frame.small_logits, frame.logits.shape[::-1])
        saliency = 1 / (1 + np.exp(-frame.logits - change))
        return consume(frame.item, frame.photo, model.refine(frame.photo, saliency, is_empty))

    sketches = stream(model, items, source_of, sketch, conclude=lambda _, answer: answer)
    yield from parallel_map(finish, settle(sketches), ahead=1)


def settle(frames: Iterable[Sketched]) -> Iterator[tuple[Sketched, np.ndarray, bool]]:
    """Each frame with its mean logits, and whether it lies in an empty stretch."""
    past: Any = NOTHING
    is_empty = False
    for frame, *ahead in _windows(frames):
        links = [x.after for x in (frame, *ahead)][:LOOKAHEAD]
        mean_logits, past = average(frame.small_logits, past, frame.before, links)
        shot = [frame, *takewhile(lambda x: not x.starts_a_shot, ahead)]
        verdicts = [x.seems_empty for x in shot]
        if frame.starts_a_shot:
            is_empty = bool(np.mean(verdicts) > 0.75)
        elif is_empty:
            is_empty = len(shot) < _VERDICTS_TO_SHOW or any(verdicts[:_VERDICTS_TO_SHOW])
        else:
            is_empty = len(shot) > LOOKAHEAD and all(verdicts)
        yield frame, np.asarray(mean_logits), is_empty


def _windows(frames: Iterable[Sketched]) -> Iterator[list[Sketched]]:
    """Each frame with those that follow it, linked to one another."""
    window: deque[Sketched] = deque()
    for frame in frames:
        if window:
            last = window[-1]
            frame.before, is_cut = link(frame.small_photo, last.small_photo, last.small_logits)
            frame.starts_a_shot = bool(is_cut) or frame.photo.size != last.photo.size
            if frame.starts_a_shot:
                frame.before = NO_LINK
            else:
                last.after, _ = link(last.small_photo, frame.small_photo, frame.small_logits)
        window.append(frame)
        if len(window) > LOOKAHEAD:
            yield list(window)
            window.popleft()
    while window:
        yield list(window)
        window.popleft()
