"""A method's inner workings for one photo, as one picture."""

import jax
import numpy as np
from PIL import Image

import hpca_jax
from sod_jax.imaging.reading import Source, read_photo
from sod_jax.imaging.resizing import resize_photo, thumbnail
from sod_jax.levels import to_levels
from sod_jax.models.predictor import Predictor
from sod_jax.parallel import batched
from sod_jax.reporting.sheets import Tile, grid

# GCPANet's blocks, as the paper calls them.
_STAGE_BLOCKS = {"context": "GCF", "aggregation": "FIA", "refinement": "SR"}


def draw_network(source: Source, model: Predictor) -> Image.Image:
    """A row for each stage, coarsest first: what its blocks respond to, and its head's map."""
    from matplotlib import colormaps

    from sod_jax.models.inspection import look_inside

    photo = read_photo(source)
    small, insides = thumbnail(photo, 200), look_inside(model, photo)
    features = {name: x for name, x in insides.features.items() if x.ndim == 3}

    def tile(name: str, caption: str) -> Tile:
        height, width, channels = (values := features.pop(name)).shape
        # Features that no ReLU has passed average to nothing, so those show their deviation.
        response = (values if values.min() >= 0 else np.abs(values - values.mean((0, 1)))).mean(-1)
        low, high = np.percentile(response, (1, 99))
        colours = colormaps["inferno"]((response - low) / max(high - low, 1e-12), bytes=True)
        picture = Image.fromarray(colours[..., :3]).resize(small.size, Image.Resampling.BILINEAR)
        return picture, f"{caption}, {height} x {width} x {channels}"

    heads = [thumbnail(to_levels(head), 200) for head in insides.heads]
    rows: list[list[Tile]] = [[(small, "photo"), (heads[0], "result")]]
    levels = sum(name.startswith("backbone.") for name in features)
    for stage, head in enumerate(reversed(heads)):
        level = levels - 1 - stage
        blocks = {f"backbone.{level}": f"backbone {level + 1}"} | (
            {} if stage else {"attention": "HA"}
        )
        blocks |= {f"{block}{stage}": caption for block, caption in _STAGE_BLOCKS.items()}
        features.pop(f"head{stage}", None)
        tiles = [tile(name, caption) for name, caption in blocks.items() if name in features]
        rows.append([*tiles, (head, f"head {stage + 1} of {len(heads)}")])
    return grid(rows + list(batched([tile(name, name) for name in list(features)], 5)))


def draw_hpca(source: Source, config: hpca_jax.Config) -> tuple[Image.Image, hpca_jax.Analysis]:
    """Rows of grey layers, coloured layers and their maps, as in the paper's Figures 4-6."""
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
