"""The product's name and version, as its files record them."""

SOFTWARE = "sod-jax"
__version__ = "0.4.8"
