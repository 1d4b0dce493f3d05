import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from click.testing import CliRunner
from PIL import Image

import sod_jax
from benchmarks.timing import child_environment
from sod_jax.cli import main
from sod_jax.data.scenes import draw_scene
from sod_jax.models.loading import load_weights

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
EXAMPLES = ROOT / "examples"

QUICK = (ROOT / "tests/quick-settings.txt").read_text().split()  # .ci/wheel reads them too


# A network that compiles in a moment, for tests of the loop around it.
SMALL_VARIANT = """
import flax.linen as nn
import jax.numpy as jnp
from gcpa_jax import Conv, ConvBN, recomputable


class Encoder(nn.Module):
    @nn.compact
    @recomputable
    def __call__(self, images):
        return [ConvBN(8)(images)]


class Small(nn.Module):
    backbone: nn.Module = Encoder()
    slope: float = 0.1

    @nn.compact
    def __call__(self, images):
        [x] = self.backbone(images)
        x = nn.leaky_relu(Conv(8, dilation=2, name="mix")(x), self.slope)
        return jnp.moveaxis(Conv(1, name="head")(x), -1, 0)


network = Small()
"""


def write_variant(name="small.py", *, more="", replace=("", "")):
    Path(name).write_text(SMALL_VARIANT.replace(*replace) + more)
    return name


def quick_config(*overrides):
    return sod_jax.load_config("smoke", [*QUICK, *overrides])


def quick_arguments(*overrides):
    return ["train", "--config", "smoke", *(f"--set={x}" for x in (*QUICK, *overrides))]


def sod(*arguments, code=0):
    """Run the command line in this process, and return all that it printed."""
    result = CliRunner().invoke(main, [str(x) for x in arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def start_python(*arguments, devices=1, **variables):
    flags = (
        {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"} if devices > 1 else {}
    )
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=child_environment({**flags, **variables}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, code=0):
    try:
        output = process.communicate(timeout=900)[0]
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def save(image, path, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def pixels(path):
    with Image.open(path) as image:
        return np.array(image)


def write_dataset(folder, count=4, photos="images", masks="masks", seed=7):
    for index in range(count):
        photo, mask = draw_scene(seed, index)
        save(photo, Path(folder, photos, f"{index}.jpg"))
        save(mask, Path(folder, masks, f"{index}.png"))
    return Path(folder)


def assert_same_weights(first, second, tolerance=0.0):
    trees = (load_weights(model).variables for model in (first, second))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=tolerance), *trees)


def random_variables(shapes, seed=0):
    """Well-conditioned variables, with batch-norm statistics that are not the identity."""
    random = np.random.default_rng(seed)

    def draw(path, leaf):
        if path[-1].key in ("scale", "var"):
            return random.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        spread = np.prod(leaf.shape[:-1]) ** -0.5 if leaf.ndim > 1 else 0.1
        return random.normal(0, spread, leaf.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, shapes)
