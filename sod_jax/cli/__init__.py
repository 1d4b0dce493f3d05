"""The command line. Commands import what they need when they run, so that --help is instant."""

import click

from sod_jax.cli.datasets import check, tfds
from sod_jax.cli.models import export, layers
from sod_jax.cli.predicting import predict
from sod_jax.cli.scoring import evaluate, report
from sod_jax.cli.serving import serve
from sod_jax.cli.training import sweep, train
from sod_jax.version import __version__


@click.group(
    commands=[predict, train, evaluate, serve, sweep, report, check, export, layers, tfds],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="sod-jax")
def main() -> None:
    """Salient object detection: a photo in, a map of its main object out."""
