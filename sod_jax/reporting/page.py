"""The self-contained HTML page."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from PIL import Image

from sod_jax import __version__
from sod_jax.evaluation.results import PROTOCOL, Result
from sod_jax.reporting.sheets import comparisons
from sod_jax.reporting.tables import Table, interval_rows

EXAMPLES = 4  # of the worst, and of the best


def render_page(tables: Sequence[Table], plots: Sequence[Mapping[str, bytes]]) -> str:
    """`plots` holds, for each table, its PNG curves by kind."""
    environment = Environment(loader=PackageLoader("sod_jax.reporting", "."), autoescape=True)
    sections = [
        {
            "table": table,
            "intervals": interval_rows(table),
            "plots": {kind: _data_url("png", png) for kind, png in curves.items()},
            "galleries": [(result.model, _extremes(result)) for result in table.results],
        }
        for table, curves in zip(tables, plots, strict=True)
    ]
    template = environment.get_template("page.html")
    return template.render(sections=sections, protocol=PROTOCOL, version=__version__)


def _extremes(result: Result) -> dict[str, list[dict[str, Any]]]:
    order = np.argsort(result.per_image["s_measure"], kind="stable")
    chosen = [*order[:EXAMPLES], *order[EXAMPLES:][::-1][:EXAMPLES]]
    pairs = [result.maps.dataset.pairs[index] for index in chosen]
    examples = [
        {
            "name": pair.name,
            "s_measure": result.per_image["s_measure"][index],
            "mae": result.per_image["mae"][index],
            "pictures": [(_jpeg_url(picture), caption) for picture, caption in tiles],
        }
        for index, pair, tiles in zip(chosen, pairs, comparisons(result.maps, pairs), strict=True)
    ]
    return {"Worst": examples[:EXAMPLES], "Best": examples[EXAMPLES:]}


def _jpeg_url(picture: Image.Image) -> str:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=85)
    return _data_url("jpeg", content.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
