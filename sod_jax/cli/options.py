"""Options that several commands have."""

from pathlib import Path
from typing import Any

import click

from sod_jax.models.inference import LARGEST_SIZE, QUALITIES, SMALLEST_SIZE
from sod_jax.runtime import PRECISIONS

PATH = click.Path(path_type=Path)
MODEL_HELP = "default, hpca, hpca-refined, center, a run folder, a weights file or hf://OWNER/REPO."
DATA_HELP = "A dataset folder, FOLDER:SPLIT, a list file, or tfds:NAME/SPLIT."
CONFIG_HELP = (
    "A YAML file, or smoke, paper, fast, default, large, mobile, finetune, refiner and more."
)

overwrite = click.option(
    "--overwrite", is_flag=True, help="Also replace files that sod would keep."
)
batch_size = click.option(
    "--batch-size", type=click.IntRange(1), help="Images to a device; lower it if memory runs out."
)
quality = click.option(
    "--quality",
    type=click.Choice(list(QUALITIES)),
    help="fast is one small pass, and plain one at the model's size. fine adds a second look and "
    "refined edges, and best a larger size and the flip.  [default: plain for maps and scores]",
)
empty_check = click.option(
    "--no-empty-check",
    "empty_check",
    flag_value=False,
    default=True,
    help="Give the model's best guess even for a scene that seems to have no subject.",
)
refiner = click.option(
    "--refiner", metavar="MODEL", help="An edge refiner of your own, in place of the bundled one."
)
size = click.option(
    "--size",
    type=click.IntRange(SMALLEST_SIZE, LARGEST_SIZE),
    metavar="N",
    help="The side that a network sees photos at.  [default: its own]",
)
flip = click.option("--flip", is_flag=True, help="Also run on the mirrored photo, and average.")
precision = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="auto",
    help="What networks compute in.  [default: bfloat16 on accelerators that have it]",
)
variant = click.option(
    "--variant", metavar="FILE.py", help="Your own network, loss or other parts."
)
foreground = click.option(
    "--foreground",
    metavar="LABELS",
    help="Which mask labels count: 1,2 or '#ff0000'; or any, alpha, bright, dark.",
)
init = click.option("--init", metavar="MODEL", help="A model to fine-tune.")
overrides = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a setting."
)
training_data = click.option(
    "--data", multiple=True, metavar="DATA", help=f"{DATA_HELP} Repeat for several."
)
metrics = click.option("--metrics", metavar="all|NAME,...", help="[default: all but the slow ones]")
published = click.option(
    "--published", is_flag=True, help="Also show the papers' scores for a benchmark."
)
baseline = click.option(
    "--baseline",
    metavar="NAME",
    help="The method to take differences against.  [default: the first]",
)
images = click.option(
    "--image",
    "images",
    multiple=True,
    metavar="NAME",
    help="An image for the comparison figure.  [default: those where the methods differ most]",
)
variants = click.option(
    "--variant", multiple=True, metavar="FILE.py", help="The code of a variant among the models."
)


def how_to_predict(command: Any) -> Any:
    """The options that go to `load`, so that scores and saved maps offer the same choices."""
    for option in reversed((quality, size, flip, precision, empty_check, refiner)):
        command = option(command)
    return command
