"""Commands that use one model."""

from pathlib import Path
from typing import Any

import click

from sod_jax.cli import options
from sod_jax.cli.command import Command
from sod_jax.runtime import configure


@click.command(cls=Command)
@click.argument("model")
@click.argument("file", type=options.PATH)
@click.option(
    "--int8", is_flag=True, help="Use 8 bits: a smaller weights file, or a faster ONNX file."
)
@options.size
@options.flip
@options.variant
@options.overwrite
def export(model: str, file: Path, **settings: Any) -> None:
    """Write MODEL as one FILE, ending in .safetensors or .onnx."""
    configure()
    from sod_jax.models import exporting

    exporting.export(model, file, **settings)
    click.echo(f"wrote {file} ({file.expanduser().stat().st_size / 1e6:.1f} MB)")


@click.command(cls=Command)
@click.argument("photo", type=options.PATH)
@click.option("--out", required=True, type=options.PATH, help="The PNG file to write.")
@click.option(
    "--model", default="hpca", show_default=True, metavar="MODEL", help=options.MODEL_HELP
)
@options.size
@options.variant
@options.overwrite
def layers(photo: Path, out: Path, model: str, overwrite: bool, **loading: Any) -> None:
    """Draw a network's stages, or HPCA's eight layers and their maps, for one PHOTO."""
    configure()
    from sod_jax.models.loading import files_of, load
    from sod_jax.models.training_free import HPCA_CONFIGS
    from sod_jax.outputs.guard import Guard
    from sod_jax.outputs.stamps import PICTURE, write_png
    from sod_jax.reporting.layers import draw_hpca, draw_network

    Guard([photo, *files_of(model)], overwrite=overwrite).require(out, PICTURE)
    if model in HPCA_CONFIGS:
        picture, analysis = draw_hpca(photo, HPCA_CONFIGS[model])
        entropies = " ".join(f"{entropy:.2f}" for entropy in analysis.entropies)
        click.echo(f"entropies: {entropies}; lowest: layer {analysis.winner + 1}")
    else:
        picture = draw_network(photo, load(model, **loading))
    write_png(out, picture)
    click.echo(f"wrote {out}")
