"""Measuring whether a run's weights gain from the second look that cut-outs take."""

import jax

from sod_jax.data.dataset import Dataset, Pair
from sod_jax.evaluation.counting import count_pair
from sod_jax.imaging.reading import read_photo
from sod_jax.levels import to_levels
from sod_jax.metrics import Tally, s_measure
from sod_jax.models.predictor import Predictor

MOST_PAIRS = 16  # each costs two passes that cannot be batched

_s_measure = jax.jit(s_measure)


def pairs_to_try(dataset: Dataset) -> range:
    """Indices from all over the set, since neighbours by name are often alike."""
    return range(0, len(dataset), -(-len(dataset) // MOST_PAIRS))


def gain_on(pair: Pair, dataset: Dataset, predictor: Predictor) -> float:
    """How much a second look raises the S-measure of one pair."""
    once, twice = predictor.at("fine"), predictor.at("fine")
    once.stages = predictor.stages._replace(looks_again=False)
    twice.stages = predictor.stages._replace(looks_again=True)  # whatever was found before
    photo = read_photo(pair.require_photo())
    [answer] = predictor.answer(predictor.prepare(photo)[None])
    maps = [to_levels(model.sketch(photo, answer.output)) for model in (once, twice)]
    before, after = (
        float(_s_measure(Tally(jax.device_put(counted.counts))))
        for counted in count_pair(dataset, {}, (pair, maps)).maps
    )
    return after - before
