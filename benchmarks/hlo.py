"""Count the kernels of an optimised XLA program, and the bytes that they move."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"%(\S+) = (.*?) ([\w-]+)\((.*?)\)(.*)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_CALLED = re.compile(r"(?:body|condition|to_apply)=%([\w.-]+)")
_FUSED = re.compile(r"calls=%([\w.-]+)")
_WORKSPACE = re.compile(r", [su]8\[\d+\]\S*\)$")  # a library's last result is its scratch space
_CONTROL_FLOW = ("while", "call")
_FREE = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element")


@dataclass(frozen=True)
class Kernel:
    """One launch, or one call of a library, which may launch several."""

    name: str
    moved: int  # bytes, if it reads each operand whole, once, and writes its result once
    is_convolution: bool


def kernels(program: str) -> list[Kernel]:
    """The kernels of `compiled.as_text()`. Those of a loop's body count once."""
    computations = _COMPUTATION.findall(program)
    bodies = {name: body for _, name, body in computations}
    entry = next(name for is_entry, name, _ in computations if is_entry)
    return list(_kernels_of(entry, bodies))


def narrow_sums(program: str) -> int:
    """How many reductions accumulate in bfloat16."""
    return len(re.findall(r"= bf16\S* reduce\(", program))


def _kernels_of(computation: str, bodies: dict[str, str]) -> Iterator[Kernel]:
    sizes: dict[str, int] = {}
    for match in _INSTRUCTION.finditer(bodies[computation]):
        name, shape, operation, operands, attributes = match.groups()
        sizes[name] = _bytes(_WORKSPACE.sub("", shape) if operation == "custom-call" else shape)
        if operation in _CONTROL_FLOW:
            for called in _CALLED.findall(attributes):
                yield from _kernels_of(called, bodies)
        elif operation not in _FREE and not operation.endswith("-done"):
            read = sum(sizes[operand] for operand in set(re.findall(r"%([\w.-]+)", operands)))
            yield Kernel(name, read + sizes[name], _convolves(attributes, bodies))


def _convolves(attributes: str, bodies: dict[str, str]) -> bool:
    """jax 0.11 calls cuDNN directly, and 0.12 hands it a fusion."""
    fused = (bodies[name] for name in _FUSED.findall(attributes))
    return "__cudnn$conv" in attributes or any(" convolution(" in body for body in fused)


def _bytes(shape: str) -> int:
    """The size of a shape such as `bf16[32,80,80,256]{3,2,1,0}`, or of a tuple of them."""
    return sum(
        int(bits or 8) // 8 * math.prod(int(side) for side in sides.split(",") if side)
        for bits, sides in _ARRAY.findall(shape)
    )
