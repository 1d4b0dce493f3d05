"""The self-contained HTML page."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from PIL import Image

from sod_jax.evaluation.pictures import Pictures
from sod_jax.evaluation.results import PROTOCOL, Result
from sod_jax.metrics.catalogue import METRICS
from sod_jax.reporting.tables import Table
from sod_jax.version import __version__

_TILE = 192


@dataclass(frozen=True)
class Section:
    """What the page shows of one dataset."""

    results: Sequence[Result]
    table: Table
    intervals: list[list[str]]
    plots: Mapping[str, bytes]  # PNG files, by what they show
    pictures: Sequence[Pictures]


def render_page(table: Table, sections: Sequence[Section], training: bytes | None) -> str:
    """The page, from the table of all datasets and a PNG of any training curves."""
    environment = Environment(loader=PackageLoader("sod_jax.reporting", "."), autoescape=True)
    environment.filters["png_url"] = lambda content: _data_url("png", content)
    return environment.get_template("page.html").render(
        table=table,
        sections=sections,
        browsers=[_browser(section) for section in sections],
        training=training,
        protocol=PROTOCOL,
        version=__version__,
    )


def _browser(section: Section) -> dict[str, Any]:
    """The data behind stepping through a dataset's images."""
    results, places = section.results, {name: i for i, name in enumerate(section.results[0].names)}
    # For one image, the two kinds of max F are the same.
    shared = [
        x for x in METRICS if x != "max_f_per_image" and all(x in r.per_image for r in results)
    ]

    def score(result: Result, metric: str, name: str) -> float | None:
        value = float(result.per_image[metric][places[name]])
        return None if np.isnan(value) else round(value, 4)

    images = [
        {
            "name": x.name,
            "photo": x.photo and _picture_url(x.photo),
            "mask": _picture_url(x.mask),
            "maps": [_picture_url(x.maps[result.model]) for result in results],
            "scores": [[score(result, metric, x.name) for result in results] for metric in shared],
        }
        for x in section.pictures
    ]
    metrics = [{"title": METRICS[x].title, "higher": METRICS[x].higher_is_better} for x in shared]
    methods = [result.model for result in results]
    return {
        "methods": methods,
        "metrics": metrics,
        "first": shared.index("s_measure"),
        "images": images,
    }


def _picture_url(picture: Image.Image) -> str:
    content, small = io.BytesIO(), picture.copy()
    small.thumbnail((_TILE, _TILE))
    small.save(content, "JPEG", quality=75, optimize=True)
    return _data_url("jpeg", content.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
