"""A digest of all that a run's scores come from. Files count by content, wherever they lie."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sod_jax.config import Config
from sod_jax.data.changes import stamp_of, stamps_of
from sod_jax.data.dataset import Dataset
from sod_jax.data.overlap import places_of, rows_of
from sod_jax.errors import SodError
from sod_jax.imaging.reading import Record
from sod_jax.models.loading import files_of
from sod_jax.models.state_dicts import pretrained_file
from sod_jax.outputs.stamps import digest, digest_file
from sod_jax.settings import PATHS
from sod_jax.training.feeding import Sources, open_sources

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """Those of a sweep's runs."""

    test_sets: Sequence[Dataset]
    _data_digests: dict[str, str] = field(default_factory=dict)  # each takes seconds on DUTS
    _file_digests: dict[object, str] = field(default_factory=dict)

    def digest(self, config: Config) -> str:
        """If it changes, `sod train` gets to say whether the run is still the same."""
        backbone = config.pretrained and pretrained_file(config.pretrained, config.model.backbone)
        return digest(
            config.model_dump(mode="json", exclude=PATHS),
            self._digest_data(config),
            self._contents([backbone] if backbone else []) or config.pretrained,
            [self._contents(files_of(model)) or model for model in (config.init, config.teacher)],
        )

    def _contents(self, paths: Iterable[Path]) -> list[str]:
        """Runs share their models' files. The stamp notices a teacher that trains meanwhile."""
        keys = {path: (path, stamp_of(path)) for path in paths if path.is_file()}
        for path, key in keys.items():
            if key not in self._file_digests:
                self._file_digests[key] = digest_file(path)
        return sorted(self._file_digests[key] for key in keys.values())

    def _digest_data(self, config: Config) -> str:
        key = digest(
            config.data, asdict(config.data_options), config.validation.data, config.unlabelled
        )
        if key not in self._data_digests:
            try:
                sources = open_sources(config)
                self._data_digests[key] = digest(
                    [_describe(x) for x in (*sources.datasets, *self.test_sets)],
                    [x and _describe(x) for x in sources.validation],
                    list(map(_content_of, sources.unlabelled)),
                )
            except (SodError, OSError):  # `sod train` will say why, and the other runs go on
                self._data_digests[key] = "unreadable"
            else:
                _warn_of_overlap(sources, self.test_sets)
        return self._data_digests[key]


def _warn_of_overlap(sources: Sources, test_sets: Sequence[Dataset]) -> None:
    places = places_of(sources.datasets) | {str(photo.resolve()) for photo in sources.unlabelled}
    for test in test_sets:
        if shared := rows_of(test, places):
            logger.warning(
                "%d of the %d photos of %s are in the training data, so its scores are too high",
                *(len(shared), len(test), test.name),
            )


def _describe(dataset: Dataset) -> Any:
    return dataset.name, *stamps_of(dataset, _content_of)


def _content_of(source: Path | Record | None) -> object:
    return digest_file(source) if isinstance(source, Path) else stamp_of(source)
