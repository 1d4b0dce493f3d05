"""What each part of HPCA contributes: python -m benchmarks.hpca_ablation DATA."""

from dataclasses import replace
from typing import Any

import click

import sod_jax

CHANGES: dict[str, dict[str, Any]] = {
    "as shipped": {},
    "layer 1 only": {"layers": (1,)},
    "no PCA": {"use_pattern": False},
    "no colour": {"use_colour": False},
    "neither PCA nor colour": {"use_pattern": False, "use_colour": False},
    "no Gaussian prior": {"use_prior": False},
    "mean of the layers": {"combine": "mean"},
    "entropy argmin": {"combine": "entropy"},
    "no graph": {"graph_weight": 0.0},
}
GRAPH_CHANGES: dict[str, dict[str, Any]] = {
    "no border prior": {"border_weight": 0.0},
    "no snapping": {"snap": False},
}
METRICS = ("auc", "max_f", "max_f_per_image", "s_measure", "mae")


@click.command()
@click.argument("data")
def main(data: str) -> None:
    """Score both variants with one change at a time."""
    sod_jax.configure()
    from sod_jax.models.training_free import HPCA_CONFIGS, hpca_predictor
    from sod_jax.reporting.markup import as_markdown
    from sod_jax.reporting.tables import make_table

    models = [sod_jax.load("center")]
    for name, base in HPCA_CONFIGS.items():
        for label, change in (CHANGES | (GRAPH_CHANGES if base.graph_weight else {})).items():
            config = replace(base, **change)
            if config != base or not change:
                models.append(hpca_predictor(f"{name}, {label}", config))
    print(as_markdown(make_table(sod_jax.evaluate(models, data, metrics=METRICS), METRICS)))


if __name__ == "__main__":
    main()
