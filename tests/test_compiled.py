"""The accelerator's programs, compiled for an H100 with no card."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from benchmarks.hlo import kernels, narrow_sums
from tests.helpers import finish, start_python

PROGRAM = """
%sum (a: bf16[], b: bf16[]) -> bf16[] {
  ROOT %add = bf16[] add(%a, %b)
}

%product (x: f32[4]) -> f32[4] {
  ROOT %multiply = f32[4]{0} multiply(%x, %x)
}

%filtered (x: f32[4]) -> f32[4] {
  ROOT %inner = f32[4]{0} convolution(%x, %x)
}

%body (x: f32[4]) -> f32[4] {
  %x = f32[4]{0} parameter(0)
  %square = f32[4]{0} fusion(%x, %x), kind=kLoop, calls=%product
  ROOT %fused = f32[4]{0} fusion(%square), kind=kCustom, calls=%filtered
}

ENTRY %main (x: bf16[2,8]) -> f32[4] {
  %x = bf16[2,8]{1,0} parameter(0)
  %conv = (bf16[2,4]{1,0}, u8[999]{0}) custom-call(%x), custom_call_target="__cudnn$convForward"
  %y = bf16[2,4]{1,0} get-tuple-element(%conv), index=0
  %total = bf16[4]{0} reduce(%y), dimensions={0}, to_apply=%sum
  ROOT %loop = f32[4]{0} while(%total), body=%body
}
"""


def test_counting_on_a_worked_example():
    found = [(kernel.name, kernel.moved, kernel.is_convolution) for kernel in kernels(PROGRAM)]
    assert found == [
        ("conv", 32 + 16, True),
        ("total", 16 + 8, False),
        ("square", 16 + 16, False),
        ("fused", 16 + 16, True),
    ]
    assert narrow_sums(PROGRAM) == 1


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("jax_cuda13_plugin"), reason="needs jax[cuda13]==0.11.2")
def test_every_program_compiles_and_stays_lean():
    finish(start_python("-m", "benchmarks.compiled", "--save=out"))
    figures = json.loads(Path("out/figures.json").read_text())
    assert figures["default-inference"]["kernels"] <= 290
    assert figures["paper-step"]["GB moved by the rest"] <= 20.5
    assert figures["paper-step"]["kernels"] <= 1650
    assert figures["default-step"]["memory, GB"] <= 5.6
    assert (
        figures["paper-step"]["sums in bfloat16"]
        == figures["default-step"]["sums in bfloat16"]
        == 0
    )
    assert (
        figures["default-step-recomputed"]["memory, GB"]
        < 0.7 * figures["default-step"]["memory, GB"]
    )
    for name in ("default-inference", "default-step", "pvtv2-b2-step"):
        assert "__cudnn$fmha" in Path(f"out/{name}.hlo").read_text()
