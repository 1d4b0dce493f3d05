"""Training, validation and test splits, as the names of folders and lists announce them."""

import re
from collections.abc import Collection
from typing import Literal

Split = Literal["train", "val", "test"]

_WORDS: dict[Split, str] = {
    "train": "train|training|trainval|trn|tr",
    "val": "val|valid|validation|validate|dev|vd",
    "test": "test|testing|eval|evaluation|holdout|heldout|te|ts",
}


def split_named(name: str) -> Split | None:
    """The split that a name announces, as `val`, `train2017`, `train_val` and `DUTS-TE` do."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = [
        split
        for split, pattern in _WORDS.items()
        if any(re.fullmatch(f"({pattern})(set|list|data|dataset)?", word) for word in words)
    ]
    return found[0] if len(found) == 1 or found == ["train", "val"] else None


def split_by_folders(names: Collection[str]) -> dict[Split, set[str]]:
    """The pairs whose path has a split's folder in it, such as `test/1` or `birds/test/1`."""
    by_folder: dict[str, set[str]] = {}
    for name in names:
        by_folder.setdefault(name.rpartition("/")[0], set()).add(name)
    members: dict[Split, set[str]] = {}
    for folder, inside in by_folder.items():
        if split := next(filter(None, map(split_named, folder.split("/"))), None):
            members.setdefault(split, set()).update(inside)
    # One folder called `train`, among `cat` and `car`, is a kind of photo.
    is_a_kind = members.keys() == {"train"} and len(members["train"]) < len(names)
    return {} if is_a_kind else members
