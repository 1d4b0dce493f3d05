"""A sweep from start to end."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sod_jax.config import load_config
from sod_jax.data.dataset import DataOptions
from sod_jax.errors import SodError, some_of
from sod_jax.evaluation.comparison import open_test_sets
from sod_jax.evaluation.keeping import dataset_folders
from sod_jax.metrics.catalogue import select_metrics
from sod_jax.outputs.guard import Guard
from sod_jax.outputs.stamps import RESULTS, write_with_manifest
from sod_jax.reporting.gallery import require_named
from sod_jax.reporting.markup import as_text
from sod_jax.reporting.report import Report, guard_report, write_report
from sod_jax.reporting.tables import choose_baseline
from sod_jax.sweeps.children import Clock
from sod_jax.sweeps.collecting import RUNS_TABLE, collect, read_scores, runs_table
from sod_jax.sweeps.planning import Combination
from sod_jax.sweeps.running import FAILED, FINISHED, Sweep, carry_out, own_share


class Paused(SodError):
    """The sweep's time is up, or it was told to stop."""

    def __init__(self, clock: Clock) -> None:
        cause = "stopped" if clock.signal else "stopped at the time limit"
        super().__init__(f"{cause}; the same command carries on")
        self.exit_code = 128 + clock.signal if clock.signal else 75  # EX_TEMPFAIL


def run_sweep(
    combinations: Sequence[Combination],
    *,
    data: tuple[str, ...],
    test: tuple[str, ...],
    out: Path,
    minutes: float | None,
    init: str | None,
    metrics: str | None,
    published: bool,
    baseline: str | None,
    images: Sequence[str],
    overwrite: bool,
    show: Callable[[str], None],
) -> None:
    """Do what is still to do, and report. The arguments are the options of `sod sweep`."""
    clock = Clock(minutes)
    select_metrics(metrics)
    for key, flag in (("data", data), ("init", init)):
        if flag and any(x.startswith(f"{key}=") for c in combinations for x in c.overrides):
            raise SodError(f"--{key} would override the {key} that --vary or --set gives; drop one")
    choose_baseline([x.group for x in combinations], baseline)
    reading = _shared_reading(combinations)
    test_sets = open_test_sets(test, reading, need_photos=True)
    require_named(test_sets, images)
    dataset_folders(test_sets)  # a clash should not wait for the training
    guard = Guard((x for dataset in test_sets for x in dataset.files()), overwrite=overwrite)
    flags = {
        "foreground": reading.foreground,
        "image-key": reading.image_key,
        "mask-key": reading.mask_key,
    }
    scoring = tuple(f"--{key}={x}" for key, x in {**flags, "metrics": metrics}.items() if x)
    sweep = Sweep(out, data, init, test, test_sets, scoring, overwrite)

    task = own_share(combinations)
    if task is None:
        guard_report(out, (dataset.name for dataset in test_sets), guard)
        guard.require(out / RUNS_TABLE, RESULTS)
    statuses = {x: carry_out(sweep, x, clock) for x in ([task] if task else combinations)}
    if task is None:
        results = read_scores(sweep, statuses)
        table = runs_table(sweep, statuses, results)
        write_with_manifest(out, {RUNS_TABLE: table.encode()})
        show(table)
        if results and not clock.is_up:
            report = collect(sweep, statuses, Report(results, None, published, baseline), images)
            write_report(out, report, guard)
            show(f"{as_text(report.table())}\nreport: {out / 'index.html'}")
            clock = Clock(None)  # all that could be done is done
    if failed := [x.name for x, status in statuses.items() if status == FAILED and not clock.is_up]:
        raise SodError(
            f"{len(failed)} of {len(statuses)} runs failed, as said above: {some_of(failed)}"
        )
    if clock.is_up and (task is None or statuses[task] != FINISHED):
        raise Paused(clock)


def _shared_reading(combinations: Sequence[Combination]) -> DataOptions:
    """Scores are comparable only if every run's test masks are read alike."""
    configs = [load_config(x.config, x.overrides) for x in combinations]
    options = {DataOptions(x.foreground, x.image_key, x.mask_key) for x in configs}
    if len(options) > 1:
        raise SodError("all runs must have the same foreground, image_key and mask_key")
    return options.pop()
