"""Orbax checkpoints: one folder to a step, written atomically and verified when read."""

import json
import logging
import shutil
import time
import uuid
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from sod_jax.errors import SodError, first_line
from sod_jax.models.network import without_sown
from sod_jax.models.weights import Weights, check_tensors, check_version, checksum

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
LATEST, BEST = "checkpoints", "best"  # folders of a run
KEPT = 2  # so that a damaged checkpoint has one behind it


class DamagedCheckpoint(SodError):
    """A checkpoint does not read back as it was written."""


@dataclass(frozen=True)
class Checkpoint:
    step: int
    weights: Weights  # what loading the run gives: the averaged ones, if it keeps an average
    identity: dict[str, Any]  # what must not change when the run resumes
    optimizer: Mapping[str, np.ndarray] = field(default_factory=dict)  # from `name_leaves`
    unaveraged: dict[str, Any] | None = None  # the variables that training goes on with, if others


def name_leaves(state: Any) -> dict[str, Any]:
    """An optimiser's state by name, such as `moments/mu/head3/bias`."""
    leaves = jax.tree.leaves_with_path(state)
    return {
        jax.tree_util.keystr(path, simple=True, separator="/") or "state": x for path, x in leaves
    }


def restore_optimizer(shapes: Any, stored: Mapping[str, np.ndarray]) -> Any:
    """The state that `shapes` describes, from a checkpoint's named leaves."""
    wanted = name_leaves(shapes)
    if stored and min(stored) == "00000":  # version 1 numbered the leaves, in this same order
        stored = dict(zip(wanted, (stored[number] for number in sorted(stored)), strict=False))
    check_tensors(stored, wanted, "the checkpoint's optimiser")
    return jax.tree.unflatten(jax.tree.structure(shapes), [stored[name] for name in wanted])


def steps_in(folder: Path) -> list[Path]:
    """The finished checkpoints of a folder, newest first."""
    steps = [path for path in folder.glob("*") if path.name.isdecimal() and path.is_dir()]
    return sorted(steps, key=lambda path: int(path.name), reverse=True)


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """Add a checkpoint, and only then drop the oldest. Every process of a run must call this."""
    import orbax.checkpoint as ocp  # late, since importing it is slow and configures logging

    # NumPy trees restore on any number of devices. Flattening drops empty collections.
    trees = {
        "variables": unflatten_dict(flatten_dict(checkpoint.weights.variables)),
        "optimizer": unflatten_dict(checkpoint.optimizer, sep="/"),
        "unaveraged": unflatten_dict(flatten_dict(checkpoint.unaveraged or {})),
    }
    trees = {name: tree for name, tree in trees.items() if tree}
    content = {"step": checkpoint.step, "identity": checkpoint.identity}
    content |= checkpoint.weights.describe()
    checksums = {name: checksum(tree) for name, tree in trees.items()}
    checksums["content"] = _checksum_json(content)
    meta = {"format_version": FORMAT_VERSION, "checksums": checksums, "content": content}
    items = {name: ocp.args.PyTreeSave(tree) for name, tree in trees.items()}
    path = folder.resolve() / str(checkpoint.step)
    needed = sum(leaf.nbytes for leaf in jax.tree.leaves(trees)) + 10**6
    free = shutil.disk_usage(folder.parent).free
    try:
        if free < needed:  # said at once, since a save that fails midway is noisy
            raise OSError(f"the disk is too full for {needed // 10**6} MB")
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(KEPT),
            enable_async_checkpointing=False,
        )
        with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
            arguments = ocp.args.Composite(meta=ocp.args.JsonSave(meta), **items)
            manager.save(checkpoint.step, args=arguments, force=True)
    except (OSError, ValueError) as error:
        time.sleep(1)  # Orbax's other writes go on, and would make the folder again
        remove_unfinished(folder)
        raise SodError(
            f"cannot save {path} with {free // 10**6} MB of disk free ({first_line(error)}); "
            "earlier checkpoints are intact, and the same command resumes from them"
        ) from error


def remove_unfinished(folder: Path) -> None:
    """Delete what an interrupted save left behind."""
    for path in folder.glob("*.orbax-checkpoint-tmp*"):
        shutil.rmtree(path, ignore_errors=True)


def read_checkpoint(path: Path, *, with_optimizer: bool = False) -> Checkpoint:
    """Read one step's folder."""
    import orbax.checkpoint as ocp

    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:

            def restore(item: str, arguments: Any) -> Any:
                wanted = ocp.args.Composite(**{item: arguments})
                return checkpointer.restore(path.resolve(), wanted)[item]

            meta = restore("meta", ocp.args.JsonRestore())
            check_version(meta["format_version"], FORMAT_VERSION, path)
            names = meta["checksums"].keys() - {"content"} if with_optimizer else {"variables"}
            trees = {name: restore(name, ocp.args.PyTreeRestore()) for name in names}
        content = meta["content"]
        checksums = {name: checksum(tree) for name, tree in trees.items()}
        if (
            not (checksums | {"content": _checksum_json(content)}).items()
            <= meta["checksums"].items()
        ):
            raise ValueError("its checksum does not match")
        # Checkpoints from before version 0.4.7 also hold what a network had sown.
        for name in trees.keys() & {"variables", "unaveraged"}:
            trees[name] = without_sown(trees[name])
        weights = Weights.from_description(
            content, trees["variables"], f"{checksums['variables']:08x}"
        )
        optimizer = flatten_dict(trees.get("optimizer", {}), sep="/")
        return Checkpoint(
            content["step"], weights, content["identity"], optimizer, trees.get("unaveraged")
        )
    except (SodError, MemoryError, PermissionError):
        raise
    except Exception as error:  # each of a checkpoint's files fails in its own way
        raise DamagedCheckpoint(f"checkpoint {path} is damaged ({first_line(error)})") from error


def read_newest_intact(
    folder: Path, *, with_optimizer: bool
) -> tuple[Checkpoint | None, dict[Path, str]]:
    """The newest checkpoint that reads, and what is wrong with any newer ones."""
    damaged: dict[Path, str] = {}
    for path in steps_in(folder):
        try:
            return read_checkpoint(path, with_optimizer=with_optimizer), damaged
        except DamagedCheckpoint as error:
            damaged[path] = str(error)
    return None, damaged


def set_aside(damaged: dict[Path, str]) -> None:
    """Rename damaged checkpoints, so that their steps can be saved again."""
    for path, problem in damaged.items():
        aside = path.rename(f"{path}.damaged-{uuid.uuid4().hex[:6]}")
        logger.warning("%s; it is kept as %s, and the one before it is used", problem, aside.name)


def read_run_weights(path: Path) -> Weights:
    """The weights of a run folder, of RUN/best, or of one step's folder."""
    steps = [path] if (path / "variables").is_dir() else steps_in(path / LATEST) or steps_in(path)
    if not steps:
        raise SodError(f"{path} holds no checkpoint")
    try:
        return read_checkpoint(steps[0]).weights
    except DamagedCheckpoint as error:
        # Quietly predicting with older weights would be a wrong result.
        advice = f"; name the earlier one, {steps[1]}, as the model" if steps[1:] else ""
        raise SodError(f"{error}{advice}") from error


def _checksum_json(content: Any) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
