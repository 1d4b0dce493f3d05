"""A loaded model, and the stages that every photo goes through: read, prepare, forward, finish."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from sod_jax.errors import SodError, explain_out_of_memory
from sod_jax.imaging.reading import Source, name_of, read_photo
from sod_jax.imaging.resizing import resize_map, resize_photo
from sod_jax.levels import to_levels
from sod_jax.matting.edges import first_size, refine_edges
from sod_jax.models.emptiness import MEASURES, EmptyCheck, join_looks
from sod_jax.models.inference import Inference, require_quality
from sod_jax.models.refiners import LoadedRefiner, bundled_refiner
from sod_jax.models.running import Forward, PlacedWeights, WithMirror
from sod_jax.models.second_look import find_view, look_again, plan_look
from sod_jax.models.snapshots import snapshots
from sod_jax.models.steadying import steady_stream
from sod_jax.models.streaming import Answer, Finding, stream
from sod_jax.rendering.backgrounds import open_background
from sod_jax.rendering.formats import render
from sod_jax.rendering.style import Style

logger = logging.getLogger(__name__)

_ADVICE = "use a smaller size, or a smaller photo"


class Stages(NamedTuple):
    """What one kind of model does in the stages that differ between kinds."""

    forward: Forward
    finish: Callable[[Image.Image, np.ndarray], np.ndarray]  # a photo and its output -> its map
    accelerator_batch: int  # images to a device
    size: int  # its own
    looks_again: bool = False  # at the fine qualities; only for an output of logits
    empty_check: EmptyCheck | None = None  # if set, `forward` also gives the clues for it
    context: Callable[[], AbstractContextManager[Any]] = nullcontext  # to compute within
    check_code: Callable[[], None] = lambda: None  # before `forward` is traced for other inputs


class Predictor:
    """A loaded model. Get one from `sod_jax.load`.

    Attributes:
        name: what tables call it.
        quality: the one that was asked for. With None, `cutout` is fine and all else is plain.
        inference: all the choices that it runs with.
        provenance: how its weights came about.
        digest: differs between any two sets of weights that came from files.
        batch_size: images to a device in a stream; None suits most.
        empty_check: whether a fine result may be cleared, if its scene seems to be empty.
        own_refiner: a user's edge refiner, in place of the bundled one.
    """

    def __init__(
        self,
        name: str,
        stages: Stages,
        asked: Inference,
        weights: Any = (),
        provenance: dict[str, Any] | None = None,
        digest: str = "",
    ) -> None:
        self.name, self.stages, self._asked = name, stages, asked
        self.provenance, self.digest = provenance or {}, digest or name
        self.quality: str | None = None
        self.batch_size: int | None = None
        self.empty_check = True
        self.own_refiner: LoadedRefiner | None = None
        self._placed = PlacedWeights(weights)
        self._traced: set[Any] = set()

    def at(self, quality: str | None) -> "Predictor":
        """The same model at another quality. The two share their weights."""
        require_quality(quality)
        other = copy(self)
        other.quality = quality
        return other

    @property
    def inference(self) -> Inference:
        preset = self._asked.at(self.quality or "plain", self.stages.size)
        return replace(
            preset,
            second_look=preset.second_look and self.stages.looks_again,
            clear_empty=preset.clear_empty and self.empty_check and bool(self.stages.empty_check),
        )

    @property
    def side(self) -> int:
        return self.inference.size or self.stages.size

    @property
    def weights(self) -> Any:
        return self._placed.on_first

    @property
    def refiner(self) -> LoadedRefiner:
        return self.own_refiner or bundled_refiner()

    def describe(self) -> dict[str, Any]:
        """`inference` as JSON values, with the digest of the refiner if it takes part."""
        refiner = {"refiner": self.refiner.weights.digest} if self.inference.edges else {}
        return asdict(self.inference) | refiner

    def predict(self, image: Source) -> np.ndarray:
        """The map of one photo: float32 (H, W) in 0..1, at its upright size.

        Args:
            image: a path, encoded bytes, a binary file object, a PIL image or an RGB array.
        """
        with explain_out_of_memory(_ADVICE):
            return self._find(read_photo(image), name_of(image)).saliency

    def predict_many(self, images: Iterable[Source]) -> Iterator[np.ndarray]:
        """`predict` for a stream of any length: batched, in order, in flat memory.

        Args:
            images: an iterable of what `predict` takes, or an array (N, H, W, 3).
        """

        def take(image: Source, _: Image.Image, found: Finding) -> np.ndarray:
            return self._named_if_cleared(found, name_of(image)).saliency

        return stream(self, snapshots(images), lambda x: x, take, conclude=self.conclude_map)

    def predict_frames(self, frames: Iterable[Source]) -> Iterator[np.ndarray]:
        """`predict_many` for a video's frames: each map is steadied by its neighbours'.

        Args:
            frames: as for `predict_many`, in the order in which they are shown.
        """
        return steady_stream(self, snapshots(frames), lambda x: x, lambda *x: x[-1].saliency)

    def cutout(
        self,
        image: Source,
        *,
        background: Any = None,
        crop: bool = False,
        threshold: float | None = None,
        clear_backdrop: bool = False,
    ) -> Image.Image:
        """The photo's subject, upright: transparent around it, or RGB on a background.

        Args:
            image: as for `predict`.
            background: a colour such as "white" or (0, 177, 64), "blur", or an image.
            crop: keep only the subject's box.
            threshold: make the edge hard, at this share of alpha.
            clear_backdrop: also clear enclosed areas that match a plain backdrop.
        """
        style = Style("cutout", open_background(background), crop, threshold, clear_backdrop)
        model, photo = self.for_style(style), read_photo(image)
        if photo.info.pop("is_first_frame", False):
            logger.warning("%s is animated, and only its first frame is cut out", name_of(image))
        with explain_out_of_memory(_ADVICE):
            picture = model.render(photo, model._find(photo, name_of(image)), style)
            return picture.copy()  # a JPEG's own object would still hold its EXIF data

    def for_style(self, style: Style) -> "Predictor":
        """This model at the quality that it was given, or else at the format's usual one."""
        is_bundled = self.stages.empty_check is not None
        is_fine = style.format == "cutout" or (is_bundled and style.format != "map")
        other = self.at(self.quality or ("fine" if is_fine else "plain"))
        other._asked = replace(self._asked, clear_backdrop=style.clear_backdrop)
        return other

    def prepare(self, photo: Image.Image) -> np.ndarray:
        """What the model sees of a photo: uint8 (side, side, 3)."""
        return resize_photo(photo, self.side)

    def forward(self, pixels: Any) -> jax.Array:
        """The raw output for uint8 (N, side, side, 3), on all devices if their number divides N."""
        return self.run(pixels)[0]

    def run(self, pixels: Any) -> list[jax.Array]:
        """`forward`'s output, and after it any clues for the check on empty scenes."""
        flip = self.inference.flip
        forward = WithMirror(self.stages.forward) if flip else self.stages.forward
        if (inputs := (flip, np.shape(pixels))) not in self._traced:
            self.stages.check_code()
            self._traced.add(inputs)
        return jax.tree.leaves(self._placed.run(forward, pixels))

    def answer(self, pixels: Any) -> list[Answer]:
        """`run` on the host, for each photo."""
        with self.stages.context():
            outputs, *clues = jax.device_get(self.run(pixels))
        if not (check := self.stages.empty_check):
            return list(map(Answer, outputs))
        suspicions = [x if check.suspects(x[:MEASURES]) else None for x in clues[0]]
        return list(map(Answer, outputs, suspicions))

    def conclude(self, photo: Image.Image, answer: Answer) -> Finding:
        """One photo's `answer` as its map."""
        is_empty = self.is_empty(photo, answer)
        if not self.inference.edges:
            return Finding(self.stages.finish(photo, answer.output), is_empty)
        if is_empty and self.inference.clear_empty:
            return _nothing_in(photo)
        return self.refine(photo, self.sketch(photo, answer.output), is_empty)

    def conclude_map(self, photo: Image.Image, answer: Answer) -> Finding:
        """`conclude`, which follows up a suspicion only if that could change the map."""
        return self.conclude(photo, answer if self.inference.clear_empty else Answer(answer.output))

    def is_empty(self, photo: Image.Image, answer: Answer) -> bool:
        """Whether a suspicion holds at the check's own size, and after a closer look."""
        check, own = self.stages.empty_check, self.stages.size
        if answer.suspicion is not None and self.side != own:
            [answer] = self.answer(resize_photo(photo, own)[None])
        if check is None or answer.suspicion is None:
            return False
        closer = self.closer_clues(photo, answer.output)
        return bool(check.confirms(join_looks(answer.suspicion, closer)))

    def closer_clues(self, photo: Image.Image, output: np.ndarray) -> np.ndarray | None:
        """The clues of the part that `output` marks, unless that is nothing or most of it."""
        if not (view := find_view(output, photo.size)):
            return None
        return np.asarray(self.run(resize_photo(photo.crop(view), self.stages.size)[None])[1])[0]

    def finish(self, photo: Image.Image, output: np.ndarray) -> np.ndarray:
        """One photo's raw output as its map."""
        return self.conclude(photo, Answer(output)).saliency

    def sketch(self, photo: Image.Image, output: np.ndarray, is_frame: bool = False) -> np.ndarray:
        """The map after any second look, at about the resolution that the model saw it in.

        A frame's neighbours do for a large subject what the second look would.
        """
        look = None
        if self.inference.second_look:
            look = plan_look(output, photo.size, only_if_small=is_frame)
        size = min(photo.width, self.side), min(photo.height, self.side)
        if self.inference.edges:
            left, top, right, bottom = look.view if look else (0, 0, *photo.size)
            size = first_size(photo.size, (right - left, bottom - top))
        if look:
            output = look_again(self._through_a_mirror, photo, resize_map(output, size), look)
        return self.stages.finish(photo.resize(size, Image.Resampling.NEAREST), output)

    def refine(self, photo: Image.Image, sketch: np.ndarray, is_empty: bool) -> Finding:
        """A `sketch` as the map at the photo's size."""
        if is_empty and self.inference.clear_empty:
            return _nothing_in(photo)
        if self.inference.edges:
            clears = self.inference.clear_backdrop
            alpha = refine_edges(self.refiner, photo, sketch, clears_backdrop=clears)
            return Finding(alpha, is_empty)
        return Finding(resize_map(to_levels(sketch), photo.size), is_empty)

    def render(self, photo: Image.Image, found: Finding, style: Style) -> Image.Image:
        """The finished picture. It may be drawn over the photo's own pixels."""
        return render(photo, found.levels, style, is_matte=self.inference.edges)

    def images_in_a_batch(self, to_a_device: int | None = None) -> int:
        """Over all devices, for `to_a_device` or else `batch_size`, or else what suits them."""
        usual = 1 if jax.default_backend() == "cpu" else self.stages.accelerator_batch
        each = to_a_device or self.batch_size or usual
        if each < 1:
            raise SodError(f"the batch size must be at least 1, not {each}")
        return each * jax.local_device_count()

    def _through_a_mirror(self, photo: Image.Image) -> np.ndarray:
        """The output, with other errors than those of a plain look."""
        return np.asarray(self.forward(self.prepare(photo)[None, :, ::-1]))[0, :, ::-1]

    def _find(self, photo: Image.Image, name: str) -> Finding:
        [answer] = self.answer(self.prepare(photo)[None])
        return self._named_if_cleared(self.conclude_map(photo, answer), name)

    def _named_if_cleared(self, found: Finding, name: str) -> Finding:
        if found.is_empty:
            logger.warning(
                "%s seems to have no subject, so its result is empty; "
                "load the model with empty_check=False to get its best guess",
                name,
            )
        return found


def _nothing_in(photo: Image.Image) -> Finding:
    return Finding(np.zeros(photo.size[::-1], np.uint8), is_empty=True)
