"""Commands that score methods, and that report on scores."""

import os
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

import click

from sod_jax.cli import options
from sod_jax.cli.command import Command
from sod_jax.errors import SodError
from sod_jax.runtime import configure
from sod_jax.text import split_label


@click.command(cls=Command)
@click.option("--model", "models", multiple=True, metavar="[NAME=]MODEL", help=options.MODEL_HELP)
@click.option(
    "--maps",
    multiple=True,
    metavar="[NAME=]DIR",
    help="Saved maps: DIR/, DIR/DATASET/ or DIR/METHOD/DATASET/.",
)
@click.option("--data", multiple=True, required=True, metavar="[NAME=]DATA", help=options.DATA_HELP)
@options.metrics
@click.option("--json", "json_file", type=options.PATH, help="Write the results to this file.")
@click.option(
    "--report",
    "folder",
    type=options.PATH,
    help="Write tables, figures and a web page to this folder.",
)
@click.option(
    "--save-maps", type=options.PATH, help="Write the models' maps to DIR/METHOD/DATASET/."
)
@options.published
@options.baseline
@options.images
@options.foreground
@click.option("--image-key", default="image", help="The photo's feature in a TFDS dataset.")
@click.option("--mask-key", default="mask", help="The mask's feature in a TFDS dataset.")
@options.how_to_predict
@options.variants
@options.batch_size
@options.overwrite
def evaluate(
    json_file: Path | None,
    folder: Path | None,
    save_maps: Path | None,
    metrics: str | None,
    published: bool,
    baseline: str | None,
    images: tuple[str, ...],
    overwrite: bool,
    **inputs: Any,
) -> None:
    """Score models or saved maps. --model, --maps, --data and --variant may each be repeated."""
    if not (inputs["models"] or save_maps):
        _start_workers_if_many(inputs["maps"])
    configure()
    from sod_jax.data.dataset import DataOptions
    from sod_jax.evaluation.comparison import open_comparison
    from sod_jax.evaluation.keeping import MapKeeper
    from sod_jax.evaluation.storing import to_json
    from sod_jax.metrics.catalogue import SHOWN_BY_DEFAULT, select_metrics
    from sod_jax.outputs.guard import Guard
    from sod_jax.outputs.stamps import RESULTS, write_json
    from sod_jax.programs import stored_programs
    from sod_jax.reporting.gallery import build_galleries, require_named
    from sod_jax.reporting.markup import as_text
    from sod_jax.reporting.tables import choose_baseline, make_table

    names = select_metrics(metrics)
    reading = DataOptions(*(inputs.pop(key) for key in ("foreground", "image_key", "mask_key")))
    comparison = open_comparison(options=reading, **inputs)
    choose_baseline([source.name for source in comparison.sources], baseline)
    require_named(comparison.datasets, images)
    guard = Guard(comparison.files(), overwrite=overwrite)
    if json_file:
        guard.require(json_file, RESULTS)
    if folder:
        from sod_jax.reporting.report import Report, guard_report, write_report

        guard_report(folder, (dataset.name for dataset in comparison.datasets), guard)
    keep = (
        MapKeeper(save_maps, comparison.datasets, comparison.sources, guard) if save_maps else None
    )

    with stored_programs(not inputs["variant"]):
        results = comparison.score(names, keep=keep, with_cost=bool(json_file or folder))
    unscored = [x.name for x in comparison.sources if not any(map(x.covers, comparison.datasets))]
    gaps = dict.fromkeys(unscored, "It has no maps for these datasets.")
    shown = names if metrics else SHOWN_BY_DEFAULT
    click.echo(as_text(make_table(results, shown, published=published, gaps=gaps)))
    if json_file:
        write_json(json_file, to_json(results))
    if folder:
        galleries = build_galleries(comparison, results, images)
        write_report(
            folder, Report(results, None, published, baseline, galleries, gaps=gaps), guard
        )
        click.echo(f"report: {folder / 'index.html'}")


def _start_workers_if_many(maps: tuple[str, ...]) -> None:
    """They then start on the cores that importing JAX leaves idle."""
    from sod_jax.processes import repay_processes, start_workers

    folders = (Path(split_label(x)[1]).expanduser() for x in maps)
    places = islice(chain.from_iterable(os.walk(x, followlinks=True) for x in folders), 100)
    found = accumulate(len(files) for _, _, files in places)
    if any(repay_processes(2 * count) for count in found):  # a guess: one mask for each map
        start_workers("sod_jax.evaluation.counting")


@click.command(cls=Command)
@click.argument("inputs", nargs=-1, required=True, metavar="[NAME=]PATH...")
@click.option("--out", required=True, type=options.PATH, help="The folder for the report.")
@click.option("--metrics", metavar="NAME,...", help="The columns of the table.")
@options.published
@options.baseline
@options.overwrite
def report(
    inputs: tuple[str, ...],
    out: Path,
    metrics: str | None,
    published: bool,
    baseline: str | None,
    overwrite: bool,
) -> None:
    """Merge saved results into one report, without scoring again.

    A PATH is a --json file, a report's folder, or a run folder, which adds its training curves.
    """
    from sod_jax.evaluation.storing import merge, read_results, relabel, require_same_experiments
    from sod_jax.metrics.catalogue import select_metrics
    from sod_jax.outputs.guard import Guard
    from sod_jax.reporting.histories import LOG, read_log
    from sod_jax.reporting.markup import as_text
    from sod_jax.reporting.report import Report, write_report, write_training_curves

    saved, logs, files = [], {}, []
    for name, place in map(split_label, inputs):
        path = Path(place).expanduser()
        files += [path, path / "results.json"]
        if (path / LOG).exists():
            logs[name or place] = [read_log(path)]
        else:
            saved.append(relabel(read_results(path), name))
    require_same_experiments(saved)
    results = list(chain.from_iterable(saved))
    guard = Guard(files, overwrite=overwrite)
    if not results:
        write_training_curves(out, logs, guard)
        click.echo(f"figure: {out / 'training.pdf'}")
        return
    columns = select_metrics(metrics) if metrics else None
    if metrics == "all":
        columns = tuple(dict.fromkeys(name for result in results for name in result.scores))
    if absent := [x for x in columns or () if not any(x in result.scores for result in results)]:
        raise SodError(f"none of these results has {', '.join(absent)}; score it with --metrics")
    merged = Report(merge(results), columns, published, baseline, logs=logs)
    click.echo(as_text(merged.table()))
    write_report(out, merged, guard)
    click.echo(f"report: {out / 'index.html'}")
