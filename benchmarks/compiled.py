"""Memory, kernels and bytes moved on an H100, with no card: python -m benchmarks.compiled."""

import json
from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

from benchmarks.hlo import kernels, narrow_sums


def measure(compiled: Any) -> dict[str, float]:
    memory, program = compiled.memory_analysis(), compiled.as_text()
    inputs_and_outputs = memory.argument_size_in_bytes + memory.output_size_in_bytes
    launches = kernels(program)
    return {
        "memory, GB": (inputs_and_outputs - memory.alias_size_in_bytes + memory.temp_size_in_bytes)
        / 1e9,
        "kernels": len(launches),
        "GB moved by convolutions": sum(x.moved for x in launches if x.is_convolution) / 1e9,
        "GB moved by the rest": sum(x.moved for x in launches if not x.is_convolution) / 1e9,
        "sums in bfloat16": narrow_sums(program),
    }


@click.command()
@click.argument("names", nargs=-1, metavar="[PROGRAM]...")
@click.option("--save", type=Path, help="A folder for the optimised programs and figures.json.")
def main(names: tuple[str, ...], save: Path | None) -> None:
    """Compile the programs for an H100. It needs jax[cuda13]==0.11.2."""
    from benchmarks.programs import PROGRAMS

    if not set(names) <= PROGRAMS.keys():
        raise click.BadParameter(f"choose from {', '.join(PROGRAMS)}")
    programs = {name: PROGRAMS[name]().compile() for name in names or PROGRAMS}
    figures = {name: measure(compiled) for name, compiled in programs.items()}
    rows = [{"program": name, **row} for name, row in figures.items()]
    print(tabulate(rows, "keys", "github", floatfmt=".2f"))
    if save:
        save.mkdir(parents=True, exist_ok=True)
        (save / "figures.json").write_text(json.dumps(figures))
        for name, compiled in programs.items():
            (save / f"{name}.hlo").write_text(compiled.as_text())


if __name__ == "__main__":
    main()
