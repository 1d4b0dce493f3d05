"""`sod predict`."""

from pathlib import Path
from typing import Any

import click

from sod_jax.cli import options
from sod_jax.cli.command import Command
from sod_jax.errors import SodError
from sod_jax.outputs.file_types import FILE_TYPES
from sod_jax.rendering.style import FORMATS, Style
from sod_jax.runtime import configure


@click.command(cls=Command)
@click.argument("inputs", nargs=-1, required=True, type=click.Path(path_type=Path, allow_dash=True))
@click.option(
    "--out",
    required=True,
    metavar="DIR|FILE|-",
    help="A folder; or for one input, a file such as cat.webp, or - for standard output.",
)
@click.option("--model", default="default", metavar="MODEL", help=options.MODEL_HELP)
@click.option(
    "--format",
    type=click.Choice(FORMATS),
    help="[default: map; cutout with any of the next three options; mask with --threshold]",
)
@click.option(
    "--background",
    metavar="COLOUR|blur|IMAGE",
    help="What to put behind a cut-out, such as white, '#00b140' or beach.jpg.",
)
@click.option("--crop", is_flag=True, help="Keep only the subject's box.")
@click.option(
    "--clear-backdrop",
    is_flag=True,
    help="Also clear enclosed areas that match a plain backdrop, as in rings and lettering.",
)
@click.option(
    "--threshold", type=float, metavar="T", help="Make the edge hard, at this share of alpha (0-1)."
)
@click.option(
    "--file-type",
    type=click.Choice(list(FILE_TYPES), case_sensitive=False),
    help="The type of the files in a folder.  [default: png; for a video, its own]",
)
@options.how_to_predict
@options.variant
@options.batch_size
@options.overwrite
def predict(
    inputs: tuple[Path, ...],
    out: str,
    model: str,
    background: str | None,
    file_type: str | None,
    batch_size: int | None,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Find the main object in photos and videos, or in folders of them; - is standard input.

    A rerun does only what is new.
    """
    configure()
    from sod_jax.models.loading import files_of, load
    from sod_jax.outputs.guard import Guard
    from sod_jax.prediction.destinations import STREAM, read_destination
    from sod_jax.prediction.planning import plan
    from sod_jax.prediction.writing import Writer
    from sod_jax.programs import stored_programs
    from sod_jax.rendering.backgrounds import open_background

    looks = {key: settings.pop(key) for key in ("format", "crop", "threshold", "clear_backdrop")}
    style = Style.implied(background=open_background(background), **looks)
    destination = read_destination(out, file_type)
    jobs = plan(inputs, destination, transparent=style.is_transparent)
    read = [job.source for job in jobs if isinstance(job.source, Path)]
    read += [Path(background or "").expanduser(), *files_of(model, settings["refiner"])]
    predictor = load(model, **settings).for_style(style)
    predictor.batch_size = batch_size
    with stored_programs(not settings["variant"]):
        outcome = Writer(predictor, style, Guard(read, overwrite=overwrite)).run(jobs)

    if destination.is_folder:
        current = f"; {outcome.current} were up to date" if outcome.current else ""
        click.echo(f"wrote {outcome.written} file(s) to {destination.path}{current}")
    elif destination.path != STREAM and (outcome.written or outcome.current):
        click.echo(f"wrote {out}" if outcome.written else f"{out} is up to date")
    failed = len(jobs) - outcome.written - outcome.current - outcome.kept
    problems = {"could not be done": failed, "got no output, since a file was kept": outcome.kept}
    if any(problems.values()):
        raise SodError(
            "; ".join(f"{n} of {len(jobs)} inputs {why}" for why, n in problems.items() if n)
        )
