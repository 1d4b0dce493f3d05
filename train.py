"""The same as `sod train`."""

from sod_jax.cli import train

if __name__ == "__main__":
    train()
