"""Time the project and its peers in one run, and print the ratios."""

import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import click
from tabulate import tabulate

from benchmarks.products import Products
from benchmarks.timing import Timing, run_python
from benchmarks.training import Training
from benchmarks.workloads import Row

GROUPS = (
    "inference",
    "training",
    "recipes",
    "commands",
    "evaluation",
    "scoring",
    "comparing",
    "comparing_soft",
    "cutouts",
    "video",
    "service",
    "smoke",
)
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


class AllGroups(Products, Training):
    """Each group is a method that yields its rows."""


def describe(timing: Timing) -> str:
    time = f"{timing.seconds:.3g} s" if timing.seconds >= 1 else f"{timing.seconds * 1e3:.3g} ms"
    return f"{time}, {timing.peak_bytes / 1e9:.2f} GB"


def cells(row: Row) -> list[str]:
    """The ratio is against the fastest peer."""
    peers = "; ".join(f"{name}: {describe(timing)}" for name, timing in row.peers.items())
    fastest = min((timing.seconds for timing in row.peers.values()), default=None)
    return [
        row.work,
        describe(row.ours),
        peers,
        f"{fastest / row.ours.seconds:.2f}x" if fastest else "",
    ]


def at_their_fastest(rounds: Sequence[Row]) -> Row:
    """Each side's best round, since other work on the machine can only slow one down."""

    def fastest(timings: list[Timing]) -> Timing:
        return min(timings, key=lambda x: x.seconds)

    peers = {name: fastest([row.peers[name] for row in rounds]) for name in rounds[0].peers}
    return Row(rounds[0].work, fastest([row.ours for row in rounds]), peers)


@click.command()
@click.option(
    "--data", required=True, type=FOLDER, help="A dataset of real photos, such as DUTS-TE."
)
@click.option("--peer", type=FOLDER, help="A checkout of the authors' GCPANet.")
@click.option("--u2net", type=Path, help="U²-Net, as rembg's ONNX file.")
@click.option("--isnet", type=Path, help="ISNet, as an ONNX file.")
@click.option("--only", multiple=True, type=click.Choice(GROUPS), help="Run only these groups.")
@click.option("--quick", is_flag=True, help="Leave out the untuned peer, and a GPU's batches of 1.")
@click.option("--rounds", default=1, type=click.IntRange(1), help="Keep each side's best of these.")
def main(
    data: Path, peer: Path | None, only: tuple[str, ...], quick: bool, rounds: int, **rivals: Path
) -> None:
    """Time sod-jax beside the authors' network, U²-Net, ISNet and PySODMetrics."""
    backend, devices = run_python("-m", "benchmarks.ours", "hardware").output.splitlines()[-2:]
    torch = f", torch {version('torch')}" if peer else ""
    print(f"{devices}{torch}")
    given = {name: file for name, file in rivals.items() if file}

    def run_round() -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as scratch:
            workloads = AllGroups(data, peer, Path(scratch), backend != "cpu", quick, given)
            for group in only or GROUPS:
                for row in getattr(workloads, group)():
                    click.echo(" | ".join(cells(row)), err=True)
                    yield row

    rows = map(at_their_fastest, zip(*(list(run_round()) for _ in range(rounds)), strict=True))
    titles = ["Work", "sod-jax: time, peak host memory", "Peers", "Speed-up"]
    print(tabulate(map(cells, rows), titles, "github"))


main()
