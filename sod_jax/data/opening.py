"""What a DATA argument means."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from sod_jax.data.dataset import Dataset
from sod_jax.data.folders import Purpose, open_folder
from sod_jax.data.scenes import open_scenes
from sod_jax.data.tfds import open_tfds


def open_dataset(
    data: str | PathLike[str],
    *,
    purpose: Purpose = "test",
    need_photos: bool | None = True,
    foreground: str | None = None,
    image_key: str = "image",
    mask_key: str = "mask",
) -> Dataset:
    """Open a folder, a list file, `tfds:NAME/SPLIT` or `scenes:COUNT`.

    `need_photos` None accepts masks alone, but not a set that lacks only some of its photos.
    """
    scheme, _, rest = data.partition(":") if isinstance(data, str) else ("", "", "")
    if scheme == "tfds" and rest:
        dataset = open_tfds(rest, image_key=image_key, mask_key=mask_key)
    elif scheme == "scenes" and rest:
        dataset = open_scenes(rest)
    else:
        dataset = open_folder(Path(data).expanduser(), purpose=purpose, need_photos=need_photos)
    return replace(dataset, foreground=foreground)
