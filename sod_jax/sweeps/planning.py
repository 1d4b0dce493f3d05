"""Which runs a sweep consists of."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from sod_jax.config import load_config
from sod_jax.errors import SodError
from sod_jax.outputs.stamps import digest
from sod_jax.text import file_name, file_names

_NO_VARIANT = ("none", "null")


@dataclass(frozen=True)
class Combination:
    """One run."""

    name: str
    group: str  # its name without the seed
    folder: str
    config: str
    overrides: tuple[str, ...]
    variant: str | None

    @property
    def label(self) -> str:
        """What it is scored as: a name that `--save-maps` need not shorten to make a folder."""
        is_kept = file_name(self.folder) == self.folder
        return self.folder if is_kept else file_name(f"{digest(self.folder)}-{self.folder[-60:]}")


def plan_sweep(
    config: str | None, overrides: Sequence[str], vary: Sequence[str], variant: str | None
) -> list[Combination]:
    """Every combination of the values in `vary` ("KEY=A,B"), with seeds innermost."""
    choices = dict(sorted(_read_choices(vary).items(), key=lambda item: item[0] == "seed"))
    if config is None and "config" not in choices:
        raise SodError("name a config with --config, or several with --vary config=A,B")
    chosen = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    names = [_name(values, choices, config) for values in chosen]
    folders, combinations = file_names(names), []
    for name, values in zip(names, chosen, strict=True):
        group = _name({key: x for key, x in values.items() if key != "seed"}, choices, config)
        own_config, own_variant = values.pop("config", str(config)), values.pop("variant", variant)
        own_variant = None if own_variant in _NO_VARIANT else own_variant
        settings = (*overrides, *(f"{key}={value}" for key, value in values.items()))
        load_config(own_config, settings)  # a typo should not wait for the runs before it
        if own_variant and not Path(own_variant).expanduser().is_file():
            raise SodError(f"variant {own_variant} is not a Python file")
        combinations.append(
            Combination(name, group, folders[name], own_config, settings, own_variant)
        )
    return combinations


def _read_choices(vary: Sequence[str]) -> dict[str, list[str]]:
    choices: dict[str, list[str]] = {}
    for entry in vary:
        key, _, text = (part.strip() for part in entry.partition("="))
        # A comma inside brackets belongs to one value, as in scales=[1],[0.75,1,1.25].
        values = [value.strip() for value in re.split(r",(?![^\[{]*[\]}])", text)]
        if not all(values) or key in choices or len(set(values)) < len(values):
            raise SodError(
                f"write each --vary key once, with different values: KEY=A,B, not {entry!r}"
            )
        choices[key] = values
    return choices


def _name(values: dict[str, str], choices: dict[str, list[str]], config: str | None) -> str:
    """Configs and variants go by their file's stem, if that tells them apart."""
    parts = []
    for key, value in values.items():
        if key in ("config", "variant"):
            stems = {Path(x).stem for x in choices[key]}
            short = Path(value).stem if len(stems) == len(choices[key]) else value
            parts.append("baseline" if key == "variant" and value in _NO_VARIANT else short)
        else:
            parts.append(f"{key}={value}")
    needs_a_subject = not values.keys() - {"seed"}
    return ", ".join([Path(str(config)).stem] * needs_a_subject + parts)
