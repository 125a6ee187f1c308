"""The values that pass between the stages, in the order in which pipeline.py makes them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

Step = tuple[str, float]  # An operation of a formula in postfix, and its number.


@dataclasses.dataclass(frozen=True)
class Trace:
    """A functional program, and conditions on its dynamic sizes that must hold to the letter."""

    program: ExportedProgram
    branches: Sequence[sympy.Basic]  # The answers that its Python got, as to `if length == 4`.
    small_sizes: Sequence[sympy.Basic]  # They rule out a size of 0 or 1.
    is_partition: bool = False


@dataclasses.dataclass(frozen=True)
class TracedMethod:
    trace: Trace
    signature: Mapping[str, Any]
    written: set[str]  # Buffers.
    is_training: bool


@dataclasses.dataclass(frozen=True)
class AtenModel:
    """The module takes `inputs` and then the tensors of `state`, which it updates in place."""

    module: GraphModule
    inputs: tuple[torch.Tensor, ...]  # Fake.
    state: dict[str, torch.Tensor]
    size_ranges: Mapping[Any, Any]


@dataclasses.dataclass(frozen=True)
class Compiled:
    library: bytes
    weights: dict[str, torch.Tensor]  # Their data, which is on the host.
    for_the_host: set[str]  # Those that stay there.
    architectures: list[int]
    ptx: int


@dataclasses.dataclass(frozen=True)
class Condition:
    text: str
    steps: list[Step]


@dataclasses.dataclass(frozen=True)
class InputRules:
    """What the delegate checks on every call, besides each size's range."""

    value_ranges: Sequence[tuple[int, int]]  # One for each input.
    conditions: Sequence[Condition]
