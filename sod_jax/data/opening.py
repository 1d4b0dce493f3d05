"""What a DATA argument means."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from sod_jax.data.dataset import DataOptions, Dataset
from sod_jax.data.folders import Purpose, open_folder, scan
from sod_jax.data.scenes import open_scenes
from sod_jax.data.tfds import open_tfds
from sod_jax.errors import SodError

AS_THEY_ARE = DataOptions()


def open_dataset(
    data: str | PathLike[str],
    options: DataOptions = AS_THEY_ARE,
    *,
    purpose: Purpose = "test",
    need_photos: bool | None = True,
) -> Dataset:
    """Open a folder, `FOLDER:SPLIT`, a list file, `tfds:NAME/SPLIT` or `scenes:COUNT`.

    Args:
        data: one of those.
        options: how to read it.
        purpose: which split to take from a folder that has splits.
        need_photos: None accepts masks alone, but not a set that lacks only some of its photos.
    """
    scheme, _, rest = data.partition(":") if isinstance(data, str) else ("", "", "")
    if not (scheme in ("tfds", "scenes") and rest):
        return open_folder(
            Path(data).expanduser(), options, purpose=purpose, need_photos=need_photos
        )
    if options.targets:
        raise SodError(
            f"only a folder can hold the targets {', '.join(options.targets)}, not {data}"
        )
    dataset = open_tfds(rest, options) if scheme == "tfds" else open_scenes(rest)
    return replace(dataset, options=options)


def masks_by_split(data: str, options: DataOptions) -> dict[str, set[Path]]:
    """The mask files of each split that a folder has."""
    path = Path(data).expanduser()
    if not path.is_dir():
        return {}
    folder = scan(path, options)
    masks = folder.files.masks
    return {k: {masks[x] for x in names & masks.keys()} for k, names in folder.splits.items()}


def open_validation_split(data: str, options: DataOptions) -> Dataset | None:
    """The split that a folder itself sets aside for validation, if it has one."""
    path = Path(data).expanduser()
    if not path.is_dir() or "val" not in (folder := scan(path, options)).splits:
        return None
    return folder.dataset(folder.splits["val"], "val", need_photos=True)
