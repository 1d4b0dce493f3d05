"""Commands on datasets."""

from pathlib import Path

import click

from sod_jax.cli import options
from sod_jax.cli.command import Command
from sod_jax.errors import SodError


@click.command(cls=Command)
@click.argument("data")
@click.argument("other", required=False)
@click.option(
    "--sheet",
    type=options.PATH,
    default="contact-sheet.png",
    show_default=True,
    help="Where to draw the pairs.",
)
@options.foreground
@options.overwrite
def check(
    data: str, other: str | None, sheet: Path, foreground: str | None, overwrite: bool
) -> None:
    """Report on the dataset DATA, and on the photos that it shares with OTHER."""
    from sod_jax.data import check as checking
    from sod_jax.data.dataset import DataOptions
    from sod_jax.data.opening import masks_by_split, open_dataset
    from sod_jax.outputs.guard import Guard
    from sod_jax.outputs.stamps import PICTURE, write_png

    datasets = [
        open_dataset(x, DataOptions(foreground), purpose="all", need_photos=None)
        for x in filter(None, (data, other))
    ]
    Guard((x for dataset in datasets for x in dataset.files()), overwrite=overwrite).require(
        sheet, PICTURE
    )
    findings = checking.check(*datasets, splits=masks_by_split(data, datasets[0].options))
    click.echo("\n".join([*findings.lines, *findings.problems]))
    if findings.shown:
        from sod_jax.reporting.sheets import contact_sheet

        write_png(sheet, contact_sheet(datasets[0], findings.shown))
        click.echo(f"contact sheet: {sheet}")
    if findings.problems:
        raise SodError(f"{len(findings.problems)} problem(s) would stop training or evaluation")


@click.command(cls=Command)
@click.argument("name")
@click.argument("splits", nargs=-1, required=True, metavar="SPLIT=DATA...")
@options.foreground
def tfds(name: str, splits: tuple[str, ...], foreground: str | None) -> None:
    """Turn folders into the TFDS dataset NAME, as in: sod tfds duts train=DUTS-TR."""
    from sod_jax.data.dataset import DataOptions
    from sod_jax.data.opening import open_dataset
    from sod_jax.data.overlap import require_apart
    from sod_jax.data.splits import split_named
    from sod_jax.data.tfds import build_tfds

    datasets = {}
    for entry in splits:
        split, _, data = entry.partition("=")
        if not (data and split.isidentifier() and split != "all") or split in datasets:
            raise SodError(f"write each split once, as in train=FOLDER, not {entry!r}")
        datasets[split] = open_dataset(
            data, DataOptions(foreground), purpose=split_named(split) or "test"
        )
    training = [data for split, data in datasets.items() if split_named(split) == "train"]
    unseen = [data for split, data in datasets.items() if split_named(split) in ("val", "test")]
    require_apart(unseen, training, "give each split its own photos")
    click.echo(f"wrote {build_tfds(name, datasets)}")
