"""The manual's commands and snippets, run as a reader would."""

import re
import shlex
from pathlib import Path

import pytest
from flax.traverse_util import flatten_dict

import sod_jax
from tests.helpers import EXAMPLES, ROOT, finish, start_python, write_dataset

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- needs: .*? -->\n)?```(\w+)\n(.*?)```", re.DOTALL)


def runnable_blocks(page):
    return [(kind, code) for needs, kind, code in BLOCK.findall(page.read_text()) if not needs]


@pytest.mark.slow
@pytest.mark.parametrize("page", [x for x in PAGES if runnable_blocks(x)], ids=lambda x: x.name)
def test_page(page):
    for extra, module in (("sod tfds", "tensorflow_datasets"), (".onnx", "jax2onnx")):
        if extra in page.read_text():
            pytest.importorskip(module)
    for path in (EXAMPLES, ROOT / "train.py", ROOT / "evaluate.py"):
        Path(path.name).symlink_to(path)
    write_dataset("my-data", 20)
    write_dataset("my-test", 3, seed=8)

    namespace = {"__name__": "manual"}
    for kind, code in runnable_blocks(page):
        if kind == "python":
            exec(code, namespace)
        elif kind == "yaml":
            Path("mine.yaml").write_text(code)
            sod_jax.load_config("mine.yaml")
        elif kind == "sh":
            for line in code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                arguments += ["--set=steps=2"] if {"train.py", "sweep"} & {*arguments} else []
                finish(start_python(*{"sod": ["-m", "sod_jax"], "python": []}[program], *arguments))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            unpunctuated = [re.sub(r"[^\w -]", "", heading) for heading in headings]
            assert anchor in [heading.lower().replace(" ", "-") for heading in unpunctuated]


def test_every_setting_is_documented():
    page = (ROOT / "docs/training.md").read_text()
    settings = flatten_dict(sod_jax.Config().model_dump(), sep=".")
    assert [key for key in settings if f"`{key}`" not in page] == []
