"""The same as `sod evaluate`."""

from sod_jax.cli import evaluate

if __name__ == "__main__":
    evaluate()
