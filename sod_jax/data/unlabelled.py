"""The photos of a folder that a teacher labels."""

import logging
from collections.abc import Iterable
from pathlib import Path

from sod_jax.data.dataset import Dataset
from sod_jax.data.layouts import masks_among
from sod_jax.errors import SodError, some_of
from sod_jax.imaging.finding import find_images
from sod_jax.outputs.stamps import claims_a_stamp, digest_file

logger = logging.getLogger(__name__)


def find_unlabelled(folder: str, datasets: Iterable[Dataset]) -> list[Path]:
    """No masks, no outputs, and none of the datasets' own files, since some are held out."""
    if not (root := Path(folder).expanduser()).is_dir():
        raise SodError(f"unlabelled {folder} is not a folder")
    own = {x.resolve() for dataset in datasets for x in dataset.files()}
    found = [x for x in find_images(root) if not (claims_a_stamp(x) or x.resolve() in own)]
    unfit = masks_among(found) | _copies(found, own)
    if not (photos := [x for x in found if x not in unfit]):
        raise SodError(f"found no photos in {folder} that are neither outputs nor the datasets'")
    if unfit:
        logger.info(
            "passing over %d masks, or copies of the datasets' files, in %s: %s",
            *(len(unfit), folder, some_of(sorted(unfit), 3)),
        )
    return photos


def _copies(files: list[Path], originals: set[Path]) -> set[Path]:
    """Only files of equal size are read."""
    sizes = {x: x.stat().st_size for x in (*files, *originals) if x.is_file()}
    shared = {sizes.get(x) for x in files} & {sizes.get(x) for x in originals}
    digests = {x: digest_file(x) for x, size in sizes.items() if size in shared}
    known = {digests[x] for x in originals if x in digests}
    return {x for x in files if digests.get(x) in known}
