"""`sod serve`."""

from typing import Any

import click

from sod_jax.cli import options
from sod_jax.cli.command import Command
from sod_jax.errors import SodError, require
from sod_jax.runtime import configure
from sod_jax.serving.limits import Limits
from sod_jax.text import split_label

_POSITIVE = click.FloatRange(0, 1e6, min_open=True)


@click.command(cls=Command, context_settings={"show_default": True})
@click.option(
    "--model",
    "models",
    multiple=True,
    default=("default", "hpca-refined"),
    metavar="[NAME=]MODEL",
    help=f"{options.MODEL_HELP} Repeat for several; the first is the default.",
)
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535), help="0 takes a free one.")
@click.option(
    "--token", envvar="SOD_TOKEN", show_envvar=True, help="A secret that clients must send."
)
@click.option("--no-token", is_flag=True, help="Answer other machines without a token.")
@click.option("--max-mb", default=Limits.megabytes, type=_POSITIVE, help="Of one request.")
@click.option("--max-megapixels", default=Limits.megapixels, type=_POSITIVE, help="Of one photo.")
@click.option("--max-queue", default=Limits.queue, type=click.IntRange(1), help="Requests at once.")
@options.batch_size
@options.precision
@options.refiner
@options.variants
def serve(
    models: tuple[str, ...],
    host: str,
    port: int,
    token: str | None,
    no_token: bool,
    max_mb: float,
    max_megapixels: float,
    max_queue: int,
    batch_size: int | None,
    **loading: Any,
) -> None:
    """Answer POST /predict over HTTP, and show a page to try it on."""
    configure()
    for module in ("fastapi", "python_multipart", "uvicorn"):
        require(module, extra="serve")
    from sod_jax.models.loading import load
    from sod_jax.serving import running

    named = {name or model: model for name, model in map(split_label, models)}
    if len(named) < len(set(models)):
        raise SodError("two models have the same name")

    def load_models() -> dict[str, Any]:
        loaded = {name: load(model, **loading) for name, model in named.items()}
        for model in loaded.values():
            model.batch_size = batch_size
        return loaded

    limits, token = Limits(max_mb, max_megapixels, max_queue), (token or "").strip() or None
    running.serve(load_models, host=host, port=port, token=token, is_open=no_token, limits=limits)
