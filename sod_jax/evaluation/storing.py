"""Results as JSON, and merging such files without scoring again."""

import base64
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sod_jax.errors import SodError, first_line, some_of
from sod_jax.evaluation.results import PROTOCOL, Result, differences
from sod_jax.metrics.catalogue import METRICS
from sod_jax.text import read_text

FORMAT_VERSION = 1
_FIRST = ("model", "dataset", "images", "empty_masks", "resized_maps")
_LAST = ("provenance", "inference", "cost", "group", "masks_digest")
_SOURCES = ("data", "init", "pretrained", "teacher", "unlabelled", "variant_file")
_ARRAYS = ("curves", "per_image", "resampled")


def to_json(results: Sequence[Result]) -> dict[str, Any]:
    """What `--json` holds. The long arrays come last, so that the top reads well."""
    rows = [
        {
            **{key: getattr(result, key) for key in _FIRST},
            **result.scores,
            "intervals": result.intervals,
            **{key: getattr(result, key) for key in _LAST},
        }
        for result in results
    ]
    return {
        "format_version": FORMAT_VERSION,
        "protocol": PROTOCOL,
        "results": rows,
        "differences": differences(results),
        "arrays": [_pack(result) for result in results],
    }


def read_results(path: Path) -> list[Result]:
    """What `to_json` wrote, from that file or from a report's folder."""
    path = path / "results.json" if path.is_dir() else path
    try:
        content = json.loads(read_text(path))
        if content["protocol"] != PROTOCOL:
            raise SodError(f"{path} was scored with another protocol, so it cannot be merged")
        if content.get("format_version") != FORMAT_VERSION:
            raise SodError(
                f"{path} is from sod-jax {content['version']}; score those methods again"
            )
        return [
            _unpack(*entry) for entry in zip(content["results"], content["arrays"], strict=True)
        ]
    except (SodError, OSError):
        raise
    except Exception as error:  # JSON, base64 and zip each fail in their own way
        raise SodError(
            f"{path} does not hold the results of an evaluation ({first_line(error)})"
        ) from error


def relabel(results: Sequence[Result], name: str | None) -> list[Result]:
    """The results of one method under `name`, or those of several with `name` before their own."""
    if name is None:
        return list(results)
    prefix = f"{name}/"
    several = len({result.model for result in results}) > 1
    return [
        replace(x, model=prefix + x.model if several else name, group=x.group and prefix + x.group)
        for x in results
    ]


def merge(results: Iterable[Result]) -> list[Result]:
    """One result for each method and dataset. Scores that are not comparable are refused."""
    digests: dict[str, str] = {}
    merged: dict[tuple[str, str], Result] = {}
    for result in results:
        if digests.setdefault(result.dataset, result.masks_digest) != result.masks_digest:
            raise SodError(
                f"{result.model} was scored on other masks of {result.dataset} than the results "
                "before it: other files, another split, or another --foreground"
            )
        earlier = merged.setdefault((result.model, result.dataset), result)
        merged[result.model, result.dataset] = _combine(earlier, result)
    return list(merged.values())


def require_same_experiments(files: Iterable[Sequence[Result]]) -> None:
    """Refuse runs from several files that would fold as seeds, but differ in more than that."""
    earlier: dict[str, Result] = {}
    for results in files:
        for group, result in {x.group: x for x in results if x.group}.items():
            if earlier.setdefault(group, result) is result:
                continue
            first, own = _experiment(earlier[group]), _experiment(result)
            if differing := [key for key in own if first.get(key, own[key]) != own[key]]:
                raise SodError(
                    f"the runs called {group} differ in {some_of(differing)}, so they are no seeds "
                    "of one experiment; tell them apart by giving the files as NAME=FILE"
                )


def _experiment(result: Result) -> dict[str, Any]:
    from flax.traverse_util import flatten_dict  # late, since importing it takes a second

    from sod_jax.settings import CHANGING_NO_WEIGHT

    recipe = flatten_dict(result.provenance.get("recipe", {}), sep=".")
    inputs = result.provenance.get("inputs_digest")
    return {
        **{key: x for key, x in recipe.items() if key not in ("seed", *CHANGING_NO_WEIGHT)},
        **{key: result.provenance.get(key) for key in (*_SOURCES, "training_pairs")},
        **({"the content of their data, starting weights or variant": inputs} if inputs else {}),
        "size": result.inference.get("size"),
        "parameters": result.cost.get("parameters"),
    }


def _combine(first: Result, second: Result) -> Result:
    """The same maps may have been scored twice, for different metrics."""
    errors = first.per_image["mae"], second.per_image["mae"]
    if not np.allclose(*errors, atol=1e-6):
        raise SodError(
            f"two different results are both called {first.model}, on {first.dataset}; "
            "tell them apart by giving the files as NAME=FILE"
        )
    both = {key: getattr(second, key) | getattr(first, key) for key in ("scores", "cost", *_ARRAYS)}
    return replace(first, **both)


def _pack(result: Result) -> str:
    arrays = {
        f"{kind}/{k}": np.float32(v) for kind in _ARRAYS for k, v in getattr(result, kind).items()
    }
    names = np.frombuffer(json.dumps(list(result.names)).encode(), np.uint8)
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, names=names, areas=result.areas, **arrays)
    return base64.b64encode(file.getvalue()).decode()


def _unpack(row: dict[str, Any], packed: str) -> Result:
    arrays = dict(np.load(io.BytesIO(base64.b64decode(packed)), allow_pickle=False))
    parts: dict[str, Any] = {
        kind: {key.partition("/")[2]: x for key, x in arrays.items() if key.startswith(f"{kind}/")}
        for kind in _ARRAYS
    }
    return Result(
        **{key: row[key] for key in _FIRST + _LAST},
        scores={name: value for name, value in row.items() if name in METRICS},
        names=json.loads(arrays["names"].tobytes()),
        areas=arrays["areas"],
        **parts,
    )
