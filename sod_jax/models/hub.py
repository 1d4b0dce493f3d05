"""Downloads from Hugging Face."""

import re
from pathlib import Path
from urllib.parse import unquote

from sod_jax.errors import SodError, first_line

# A revision ends at the next slash, unless it is a full reference such as refs/pr/1.
_ADDRESS = re.compile(
    r"hf://(?P<repository>[^/@]+/[^/@]+)(@(?P<revision>refs/[^/]+/[^/]+|[^/]+))?(/(?P<file>.+))?"
)


def download(repository: str, filename: str, revision: str | None = None) -> Path:
    """A repository's file, from the local cache when it is there."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        raise SodError(
            f"cannot download {filename} from {repository} on Hugging Face "
            f"({first_line(error)}); a local file works in its place"
        ) from error


def download_model(address: str) -> Path:
    """The weights file at hf://OWNER/REPO[@REVISION][/FILE]."""
    parts = _ADDRESS.fullmatch(address.rstrip("/"))
    if not parts:
        raise SodError(f"write hf://OWNER/REPO, not {address}")
    revision = parts["revision"] and unquote(parts["revision"])
    return download(parts["repository"], parts["file"] or "model.safetensors", revision)
