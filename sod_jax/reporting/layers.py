"""HPCA's inner workings as one picture, like the paper's Figures 4-6 and Table 1."""

import jax
import numpy as np
from PIL import Image

import hpca_jax
from sod_jax.data.images import Source, read_photo, resize_photo
from sod_jax.prediction.rendering import to_levels
from sod_jax.reporting.sheets import Tile, grid, thumbnail


def draw_layers(source: Source, config: hpca_jax.Config) -> tuple[Image.Image, hpca_jax.Analysis]:
    """Rows of grey layers, coloured layers and their maps, with the photo and the result."""
    photo = read_photo(source)
    pixels = resize_photo(photo, config.size)
    analysis = jax.device_get(hpca_jax.analyse(pixels, config))
    small = thumbnail(photo, 160)

    def tile(values: np.ndarray, caption: str, mode: str = "L") -> Tile:
        picture = Image.frombytes(mode, values.shape[1::-1], values.astype(np.uint8).tobytes())
        return picture.convert("RGB").resize(small.size, Image.Resampling.BILINEAR), caption

    chroma = (np.asarray(hpca_jax.to_ycbcr(pixels)[1]) + 128).clip(0, 255)  # type: ignore[arg-type]
    grey, coloured = [(small, "photo")], [tile(pixels, "as the method sees it", "RGB")]
    maps = [tile(to_levels(analysis.saliency), "result")]
    for index, layer in enumerate(config.layers):
        wins = config.combine == "entropy" and index == analysis.winner
        luma = to_levels(analysis.coloured[index, ..., 0])
        caption = f"entropy {analysis.entropies[index]:.2f}" + (", the winner" if wins else "")
        grey.append(tile(analysis.layers[index], f"layer {layer}: {9 - layer} bit(s)"))
        coloured.append(tile(np.dstack([luma, chroma]), "with colour", "YCbCr"))
        maps.append(tile(to_levels(analysis.maps[index]), caption))
    return grid([grey, coloured, maps]), analysis
