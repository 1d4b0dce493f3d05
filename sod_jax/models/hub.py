"""Downloads from Hugging Face."""

from pathlib import Path

from sod_jax.errors import SodError, first_line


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
    parts = address.removeprefix("hf://").strip("/").split("/", 2)
    if len(parts) < 2:
        raise SodError(f"write hf://OWNER/REPO, not {address}")
    name, _, revision = parts[1].partition("@")
    filename = parts[2] if len(parts) > 2 else "model.safetensors"
    return download(f"{parts[0]}/{name}", filename, revision or None)
