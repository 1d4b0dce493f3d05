"""The metrics' names."""

from collections.abc import Iterable

from sod_jax.errors import SodError

TITLES = {
    "max_f": "max F",
    "max_f_per_image": "max F per image",
    "s_measure": "S",
    "mae": "MAE",
    "mean_f": "mean F",
    "adaptive_f": "adaptive F",
    "weighted_f": "weighted F",
    "max_e": "max E",
    "mean_e": "mean E",
    "adaptive_e": "adaptive E",
    "auc": "AUC",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
}
HEADLINE = ("max_f", "max_f_per_image", "s_measure", "mae")
SHOWN_BY_DEFAULT = (*HEADLINE, "mean_e", "auc")


def select_metrics(metrics: str | Iterable[str] | None) -> tuple[str, ...]:
    """Read "all" or "NAME,NAME". None means all but weighted F, the only one that costs extra."""
    if metrics is None:
        return tuple(name for name in TITLES if name != "weighted_f")
    names = metrics.lower().replace(",", " ").split() if isinstance(metrics, str) else list(metrics)
    if names == ["all"]:
        return tuple(TITLES)
    unknown = [name for name in names if name not in TITLES]
    if unknown or not names:
        raise SodError(
            f"unknown metric {', '.join(unknown)!r}; choose all, or from {', '.join(TITLES)}"
        )
    return tuple(dict.fromkeys(names))
