"""The command line. Commands import what they need when they run, so that --help is instant."""

import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from sod_jax import __version__
from sod_jax.errors import SodError, first_line
from sod_jax.runtime import PRECISIONS, configure

PATH = click.Path(path_type=Path)
MODEL_HELP = "default, hpca, hpca-refined, center, a run folder, a weights file or hf://OWNER/REPO."

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Also replace files that sod did not write."
)
batch_option = click.option(
    "--batch-size", type=click.IntRange(1), help="Images to a device; lower it if memory runs out."
)
precision_option = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="auto",
    help="What networks compute in.  [default: bfloat16 on accelerators that have it]",
)
foreground_option = click.option(
    "--foreground", metavar="LABELS", help="Which mask labels count: 1,2 or '#ff0000', any, alpha."
)


class Command(click.Command):
    """Prints the package's log, and ends a failure with one line in place of a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        logger, handler = logging.getLogger("sod_jax"), logging.StreamHandler()
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        warnings.filterwarnings("ignore", module="PIL")  # the reader reports what matters
        for name in ("absl", "asyncio"):  # Orbax logs, at length, each failure that it also raises
            logging.getLogger(name).addFilter(lambda record: not record.exc_info)
        sys.unraisablehook = _ignore_late_callbacks
        try:
            return super().invoke(ctx)
        except (SodError, OSError) as error:
            failure = click.ClickException(
                first_line(error) if isinstance(error, OSError) else str(error)
            )
            failure.exit_code = getattr(error, "exit_code", 1)  # type: ignore[misc]
            raise failure from error
        finally:
            logger.removeHandler(handler)
            logger.propagate = True


def _ignore_late_callbacks(failure: Any) -> None:
    """After a failed save or read, Orbax's other requests report that their loop has closed."""
    if str(failure.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(failure)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="sod-jax")
def main() -> None:
    """Salient object detection: a photo in, a map of its main object out."""


main.command_class = Command


@main.command()
@click.argument("inputs", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, help="The folder for the PNG files.")
@click.option("--model", default="default", metavar="MODEL", help=MODEL_HELP)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["map", "mask", "cutout", "overlay"]),
    default="map",
    show_default=True,
)
@precision_option
@batch_option
@overwrite_option
def predict(
    inputs: tuple[Path, ...],
    out: Path,
    model: str,
    output_format: str,
    precision: str,
    batch_size: int | None,
    overwrite: bool,
) -> None:
    """Find the main object in photos, or in folders of photos."""
    from sod_jax.prediction.planning import plan

    jobs = plan(inputs, out, overwrite=overwrite)
    configure()
    from sod_jax.models.loading import load
    from sod_jax.prediction.writing import write_predictions

    predictor = load(model, precision=precision)
    predictor.batch_size = batch_size
    written = write_predictions(predictor, jobs, output_format)
    click.echo(f"wrote {written} file(s) to {out}")
    if written < len(jobs):
        raise SodError(f"{len(jobs) - written} of {len(jobs)} photos could not be read")


@main.command()
@click.option(
    "--config", required=True, help="A YAML file, or smoke, paper, fast, default, large, finetune."
)
@click.option("--data", metavar="DATA", help="A dataset folder, or tfds:NAME/SPLIT.")
@click.option("--out", type=PATH, help="The run folder.  [default: runs/<config name>]")
@click.option("--init", metavar="MODEL", help="A model to fine-tune.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a setting.")
@foreground_option
@click.option("--coordinator", metavar="HOST:PORT", help="Process 0's address, for several hosts.")
@click.option("--processes", type=click.IntRange(1), help="The number of processes.")
@click.option("--process-id", type=click.IntRange(0), help="This process's number, from 0.")
def train(
    config: str,
    data: str | None,
    out: Path | None,
    init: str | None,
    overrides: tuple[str, ...],
    foreground: str | None,
    **cluster: Any,
) -> None:
    """Train GCPANet. The same command again resumes the run."""
    from sod_jax.config import load_config

    settings = load_config(config, overrides)
    settings = settings.model_copy(update={"foreground": foreground or settings.foreground})
    configure()
    from sod_jax.training.cluster import join_cluster

    in_cluster = join_cluster(**cluster)
    from sod_jax.training import loop
    from sod_jax.training.signals import Interrupted

    try:
        loop.train(settings, data=data, out=out, init=init)
    except (SodError, OSError) as error:
        if not in_cluster or isinstance(error, Interrupted):
            raise
        # A normal exit would wait minutes for processes that are themselves waiting for this one.
        click.echo(f"Error: {error}", err=True)
        os._exit(1)


@main.command()
@click.option("--model", "models", multiple=True, metavar="MODEL", help=MODEL_HELP)
@click.option("--maps", multiple=True, metavar="DIR", help="A folder of any method's saved maps.")
@click.option(
    "--data",
    multiple=True,
    required=True,
    metavar="DATA",
    help="A dataset folder, or tfds:NAME/SPLIT.",
)
@click.option("--metrics", metavar="all|NAME,...", help="[default: all but weighted_f]")
@click.option("--json", "json_file", type=PATH, help="Write the results to this file.")
@click.option("--report", type=PATH, help="Write tables, plots and a web page to this folder.")
@click.option("--published", is_flag=True, help="Also show the papers' scores for a benchmark.")
@foreground_option
@click.option("--image-key", default="image", help="The photo's feature in a TFDS dataset.")
@click.option("--mask-key", default="mask", help="The mask's feature in a TFDS dataset.")
@precision_option
@batch_option
@overwrite_option
def evaluate(
    json_file: Path | None, report: Path | None, published: bool, overwrite: bool, **options: Any
) -> None:
    """Score models or saved maps. --model, --maps and --data may each be repeated."""
    from sod_jax.evaluation.names import SHOWN_BY_DEFAULT, select_metrics
    from sod_jax.files import guard_output, is_own_json, write_json

    shown = select_metrics(options["metrics"] or SHOWN_BY_DEFAULT)
    configure()
    if json_file:
        guard_output(json_file, is_own_json, overwrite=overwrite)
    if report:
        from sod_jax.reporting.report import guard_report, write_report

        guard_report(report, overwrite=overwrite)
    from sod_jax.evaluation import results, scoring
    from sod_jax.reporting.tables import as_text, make_tables

    scored = scoring.evaluate(**options)
    for table in make_tables(scored, shown, published=published):
        click.echo(as_text(table))
    if report:
        write_report(report, scored, published=published, overwrite=overwrite)
        click.echo(f"report: {report / 'index.html'}")
    if json_file:
        write_json(json_file, results.to_json(scored))


@main.command()
@click.argument("data")
@click.argument("other", required=False)
@click.option(
    "--sheet",
    type=PATH,
    default="contact-sheet.png",
    show_default=True,
    help="Where to draw the pairs.",
)
@foreground_option
@overwrite_option
def check(
    data: str, other: str | None, sheet: Path, foreground: str | None, overwrite: bool
) -> None:
    """Report on the dataset DATA, and on the photos that it shares with OTHER."""
    from sod_jax.data import check as checking
    from sod_jax.data.opening import open_dataset
    from sod_jax.files import guard_output, is_own_png, write_png

    guard_output(sheet, is_own_png, overwrite=overwrite)
    datasets = [
        open_dataset(x, purpose="all", need_photos=None, foreground=foreground)
        for x in filter(None, (data, other))
    ]
    datasets[0].refuse_as_output(sheet)
    findings = checking.check(*datasets)
    click.echo("\n".join([*findings.lines, *findings.problems]))
    if findings.shown:
        write_png(sheet, checking.contact_sheet(datasets[0], findings.shown))
        click.echo(f"contact sheet: {sheet}")
    if findings.problems:
        raise SodError(f"{len(findings.problems)} problem(s) would stop training or evaluation")


@main.command()
@click.argument("model")
@click.argument("file", type=PATH)
@click.option("--int8", is_flag=True, help="Store kernels in 8 bits, at a quarter of the size.")
@overwrite_option
def export(model: str, file: Path, int8: bool, overwrite: bool) -> None:
    """Write MODEL as one FILE, ending in .safetensors or .onnx."""
    configure()
    from sod_jax.models import exporting

    exporting.export(model, file, int8=int8, overwrite=overwrite)
    click.echo(f"wrote {file} ({file.stat().st_size / 1e6:.1f} MB)")


@main.command()
@click.argument("photo", type=PATH)
@click.option("--out", required=True, type=PATH, help="The PNG file to write.")
@click.option(
    "--model", type=click.Choice(["hpca", "hpca-refined"]), default="hpca", show_default=True
)
@overwrite_option
def layers(photo: Path, out: Path, model: str, overwrite: bool) -> None:
    """Draw HPCA's eight layers, their maps and their entropies for one PHOTO."""
    from sod_jax.files import guard_output, is_own_png, write_png

    if out.resolve() == photo.resolve():
        raise SodError(f"{out} is the photo itself; name another file")
    guard_output(out, is_own_png, overwrite=overwrite)
    configure()
    from sod_jax.models.training_free import HPCA_CONFIGS
    from sod_jax.reporting.layers import draw_layers

    picture, analysis = draw_layers(photo, HPCA_CONFIGS[model])
    write_png(out, picture)
    entropies = " ".join(f"{entropy:.2f}" for entropy in analysis.entropies)
    click.echo(f"entropies: {entropies}; lowest: layer {analysis.winner + 1}\nwrote {out}")


@main.command()
@click.argument("name")
@click.argument("splits", nargs=-1, required=True, metavar="SPLIT=DATA...")
@foreground_option
def tfds(name: str, splits: tuple[str, ...], foreground: str | None) -> None:
    """Turn folders into the TFDS dataset NAME, as in: sod tfds duts train=DUTS-TR."""
    from sod_jax.data.opening import open_dataset
    from sod_jax.data.tfds import build_tfds

    datasets = {}
    for entry in splits:
        split, _, data = entry.partition("=")
        if not (data and split.isidentifier() and split != "all") or split in datasets:
            raise SodError(f"write each split once, as in train=FOLDER, not {entry!r}")
        purpose: Any = "train" if split == "train" else "test"
        datasets[split] = open_dataset(data, purpose=purpose, foreground=foreground)
    click.echo(f"wrote {build_tfds(name, datasets)}")
