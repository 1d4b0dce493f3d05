"""TensorFlow Datasets, without TensorFlow: read a prepared set, or prepare one from folders."""

import io
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sod_jax.data.audit import MaskAudit, remark_on
from sod_jax.data.dataset import DataOptions, Dataset, Pair
from sod_jax.errors import SodError, first_line, require
from sod_jax.imaging.reading import Record, open_image, orientation_of, read_photo
from sod_jax.imaging.resizing import flatten


def _import_tfds() -> Any:
    """The library, set to look nothing up in the cloud."""
    tfds = require("tensorflow_datasets", extra="tfds")
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    visibility = tfds.core.visibility
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def open_tfds(spec: str, options: DataOptions) -> Dataset:
    """Open NAME/SPLIT from TFDS's data folder."""
    image_key, mask_key = options.image_key, options.mask_key
    name, _, split = spec.rpartition("/")
    if not name or not split:
        raise SodError(f"write tfds:NAME/SPLIT, not tfds:{spec}")
    tfds = _import_tfds()
    try:
        builder = tfds.core.read_only_builder.builder_from_files(name)
        features = builder.info.features
        for key, setting in ((image_key, "image_key"), (mask_key, "mask_key")):
            if key not in features:
                raise SodError(
                    f"tfds:{name} has no feature {key!r}; set {setting} to one of: "
                    + ", ".join(features.keys())
                )
        # Encoded bytes go through the same reader as files do.
        images = [key for key in features if isinstance(features[key], tfds.features.Image)]
        decoders = {key: tfds.decode.SkipDecoding() for key in images}
        source = builder.as_data_source(split=split, decoders=decoders)
    except tfds.core.DatasetNotFoundError as error:
        raise SodError(
            f"tfds:{name} is not prepared in TFDS_DATA_DIR (by default ~/tensorflow_datasets); "
            "prepare it with `sod tfds` or `tfds build`"
        ) from error
    except (ValueError, KeyError, AssertionError, NotImplementedError) as error:
        raise SodError(f"cannot open tfds:{spec}: {first_line(error)}") from error

    lock = threading.Lock()

    def read(index: int, key: str) -> Any:
        with lock:
            value = source[index][key]
        return np.asarray(value).item() if key in images or key == "name" else value

    stamp = str((Path(builder.data_dir) / "dataset_info.json").stat().st_mtime_ns)
    indices = range(len(source))
    names = [read(index, "name") for index in indices] if "name" in features else []
    titles = [x.decode() if isinstance(x, bytes) else str(x) for x in names]
    if len(set(titles)) < len(indices):  # a `name` that repeats is a class's
        titles = [f"{index:07d}" for index in indices]
    places = [
        f"{part.filename}:{part.skip + row}:{image_key}"
        for part in builder.info.splits[split].file_instructions
        for row in range(part.take)
    ]
    pairs = []
    for index, title, place in zip(indices, titles, places, strict=True):
        photo, mask = (
            Record(f"tfds:{spec}:{title}", partial(read, index, key), stamp, place)
            for key in (image_key, mask_key)
        )
        pairs.append(Pair(title, photo, mask))
    pairs.sort(key=lambda pair: pair.name)
    return Dataset(f"tfds:{spec}", f"{builder.data_dir}:{split}:{image_key}:{mask_key}", pairs)


def build_tfds(name: str, splits: Mapping[str, Dataset]) -> Path:
    """Prepare a TFDS dataset with the features `image`, `mask` and `name`; return its folder."""
    tfds = _import_tfds()
    if not (name.isascii() and name.isidentifier() and name.islower() and name[0] != "_"):
        raise SodError(f"a TFDS name has lower-case letters, digits and _, unlike {name!r}")

    class FolderBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[name-defined,call-arg]
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> Any:
            features = {
                "image": tfds.features.Image(shape=(None, None, 3)),
                "mask": tfds.features.Image(shape=(None, None, 1)),
                "name": tfds.features.Text(),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                description="Photos and their salient-object masks.",
                features=tfds.features.FeaturesDict(features),
            )

        def _split_generators(self, _: Any) -> dict[str, Any]:
            return {split: self._generate_examples(data) for split, data in splits.items()}

        def _generate_examples(self, dataset: Dataset) -> Iterator[tuple[str, dict[str, Any]]]:
            audit = MaskAudit(dataset.options.foreground)
            for pair in dataset.pairs:
                mask = dataset.read_mask(pair)
                audit.add(pair.name, remark_on(mask))
                photo, values = _encode_photo(pair), _encode(Image.fromarray(mask.target))
                yield pair.name, {"image": photo, "mask": values, "name": pair.name}
            audit.conclude(dataset.name)

    FolderBuilder.name = name
    builder = FolderBuilder(file_format="array_record")
    if builder.is_prepared():
        raise SodError(f"{builder.data_dir} exists; choose another name, or delete it first")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return Path(builder.data_dir)


def _encode_photo(pair: Pair) -> io.BytesIO:
    """A plain JPEG as it is; anything else as the upright RGB that every TFDS reader expects."""
    source = pair.require_photo()
    photo = flatten(read_photo(source))
    with open_image(source) as image:
        plain = image.format == "JPEG" and (getattr(image, "mode", ""), orientation_of(image)) == (
            "RGB",
            1,
        )
    return io.BytesIO(source.read_bytes()) if plain and isinstance(source, Path) else _encode(photo)


def _encode(image: Image.Image) -> io.BytesIO:
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    encoded.seek(0)
    return encoded
