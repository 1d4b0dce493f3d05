"""Commands that train."""

import json
import os
import traceback
from typing import Any

import click

from sod_jax.cli import options
from sod_jax.cli.command import Command
from sod_jax.errors import SodError
from sod_jax.runtime import configure


def _with_foreground(overrides: tuple[str, ...], foreground: str | None) -> tuple[str, ...]:
    return (*overrides, f"foreground={json.dumps(foreground)}") if foreground else overrides


@click.command(cls=Command)
@click.option("--config", required=True, help=options.CONFIG_HELP)
@options.training_data
@click.option("--out", type=options.PATH, help="The run folder.  [default: runs/<config name>]")
@options.init
@options.variant
@options.overrides
@options.foreground
@click.option("--coordinator", metavar="HOST:PORT", help="Process 0's address, for several hosts.")
@click.option("--processes", type=click.IntRange(1), help="The number of processes.")
@click.option("--process-id", type=click.IntRange(0), help="This process's number, from 0.")
def train(
    config: str,
    overrides: tuple[str, ...],
    foreground: str | None,
    coordinator: str | None,
    processes: int | None,
    process_id: int | None,
    **arguments: Any,
) -> None:
    """Train GCPANet, or a variant. The same command again resumes the run."""
    configure()
    from sod_jax.config import load_config
    from sod_jax.training.joining import join_cluster

    settings = load_config(config, _with_foreground(overrides, foreground))
    in_cluster = join_cluster(coordinator, processes, process_id)
    from sod_jax.training import run
    from sod_jax.training.signals import Interrupted

    try:
        run.train(settings, **arguments)
    except Exception as error:
        if not in_cluster or isinstance(error, Interrupted):
            raise
        # A normal exit would wait minutes for processes that are themselves waiting for this one.
        is_foreseen = isinstance(error, SodError | OSError)
        click.echo(f"Error: {error}" if is_foreseen else traceback.format_exc(), err=True)
        os._exit(1)


@click.command(cls=Command)
@click.option("--config", help=options.CONFIG_HELP)
@options.training_data
@options.overrides
@click.option(
    "--vary",
    multiple=True,
    metavar="KEY=A,B",
    help="A setting, config or variant, and its values. Repeat for several.",
)
@click.option(
    "--test", multiple=True, required=True, metavar="DATA", help="A dataset to score every run on."
)
@click.option(
    "--out", required=True, type=options.PATH, help="The folder for the runs and the report."
)
@click.option(
    "--minutes",
    type=click.FloatRange(0, min_open=True),
    help="Save and stop inside this time, with exit status 75.",
)
@options.init
@options.variant
@options.foreground
@options.metrics
@options.published
@options.baseline
@options.images
@options.overwrite
def sweep(
    config: str | None,
    overrides: tuple[str, ...],
    vary: tuple[str, ...],
    variant: str | None,
    foreground: str | None,
    **settings: Any,
) -> None:
    """Train every combination of --vary, score each, and write one report.

    The same command again carries on. In a SLURM job array, each task does one combination.
    """
    from sod_jax.sweeps.planning import plan_sweep
    from sod_jax.sweeps.sweeping import run_sweep

    combinations = plan_sweep(config, _with_foreground(overrides, foreground), vary, variant)
    run_sweep(combinations, show=click.echo, **settings)
