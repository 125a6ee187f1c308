"""Patches without which Inductor compiles some models wrongly."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils._sympy.value_ranges import bound_sympy

from executorch_aoti._compat.inductor import editing_wrapper, intercepted_for
from executorch_aoti._compat.patching import Private

_CAN_FUSE = Private("torch._inductor.scheduler:Scheduler.can_fuse")
_ACCESS = Private("torch._inductor.dependencies:MemoryDep")
_FOLD_POSITIONS = Private("torch._inductor.index_propagation:IndexPropagation.propagate_sympy")
_SAME_WEIGHT = Private("torch._inductor.graph:is_same_tensor")
_FUSE_ALL = Private("torch._inductor.scheduler:Scheduler.fuse_nodes")
_POSITION_FORMULA = Private("torch._inductor.index_propagation:SymPyOps.index_expr")
_VECTOR_LOAD = Private("torch._inductor.codegen.cpp:CppVecKernel._get_vec_load_line")
_AS_CPP = Private("torch._inductor.codegen.cpp:cexpr_index")
_WRITE_LOOP = Private("torch._inductor.codegen.cpp:CppScheduling.codegen_node")
_SPLIT_LOOP = Private("torch._inductor.codegen.cpp:CppScheduling.try_loop_split")


@contextlib.contextmanager
def keeping_writes_from_reads() -> Iterator[None]:
    """Inductor may fuse a write to a tensor with a read of its other elements, as of `x.roll(1)`.

    It looks for that only at a tensor's first write.
    """

    def overtakes(scheduler: Any, writer: Any, reader: Any) -> bool:
        memory = scheduler.mutation_real_name
        return any(
            isinstance(read, _ACCESS.get())
            and memory.get(read.name, read.name) == memory[write.name]
            and not _is_same_place(read, write)
            for write in writer.read_writes.writes
            if write.name in memory
            for read in reader.read_writes.reads
        )

    def can_fuse(
        theirs: Any, scheduler: Any, one: Any, other: Any, *rest: Any, **named: Any
    ) -> Any:
        # Theirs comes first, since it may reorder the loops.
        return theirs(scheduler, one, other, *rest, **named) and not (
            overtakes(scheduler, one, other) or overtakes(scheduler, other, one)
        )

    has_fused = False

    def fuse_all(theirs: Any, scheduler: Any, steps: list[Any]) -> Any:
        nonlocal has_fused
        count, fused = len(steps), theirs(scheduler, steps)
        has_fused |= len(fused) < count
        return fused

    with _CAN_FUSE.intercepted(can_fuse, lambda: has_fused), _FUSE_ALL.intercepted(fuse_all):
        yield


def _is_same_place(read: Any, write: Any) -> bool:
    is_plain = isinstance(write, type(read)) and write.mode is None and not write.is_indirect()
    return is_plain and (read.index, read.size) == (write.index, write.size)


@contextlib.contextmanager
def folding_only_exact_formulas() -> Iterator[None]:
    """Inductor folds what follows from `arange` into formulas, which neither wrap nor round.

    A GPU may then compute them in 32 bits.
    """

    def fold(theirs: Any, handler: Any, *call: Any) -> Any:
        result = theirs(handler, *call)
        if not getattr(result, "is_symbolic", False) or result.value.is_constant():
            return result
        if result.value.dtype.itemsize < 4:
            return handler.fallback(*call)
        if call[0] not in ("add", "sub", "mul", "square"):
            return result
        ends = bound_sympy(result.value.expr, dict(handler.var_to_range))
        is_large = any(end.is_Integer and abs(end) >= 2**31 for end in (ends.lower, ends.upper))
        return handler.fallback(*call) if is_large else result

    with (
        _POSITION_FORMULA.watched() as has_formulas,
        _FOLD_POSITIONS.intercepted(fold, has_formulas),
    ):
        yield


@contextlib.contextmanager
def telling_stand_ins_apart() -> Iterator[None]:
    """Inductor tells weights of one layout apart by their addresses, and a stand-in has none."""

    def is_same(theirs: Any, one: torch.Tensor, other: torch.Tensor) -> Any:
        has_no_data = isinstance(one, FakeTensor) or isinstance(other, FakeTensor)
        return one is other if has_no_data else theirs(one, other)

    with intercepted_for(r"constants_info_\[1\]", _SAME_WEIGHT, is_same):
        yield


def masking_bool_loads() -> contextlib.AbstractContextManager[None]:
    """On the host, Inductor loads a whole vector of bools where a mask allows only some."""

    def load(theirs: Any, kernel: Any, var: str, index: Any, dtype: Any, mask: Any = None) -> Any:
        if dtype != torch.bool or not mask:
            return theirs(kernel, var, index, dtype, mask)
        start, count = _AS_CPP.get()(index), _AS_CPP.get()(kernel.num_elems)
        allowed = f"{mask}.is_masked(lane)" if mask.is_vec else mask
        return (
            f"[&] {{ bool lanes[{kernel.tiling_factor}] = {{}}; "
            f"for (int lane = 0; lane < {count}; ++lane) "
            f"if ({allowed}) lanes[lane] = ({var} + {start})[lane]; "
            f"return {theirs(kernel, 'lanes', 0, dtype)}; }}()"
        )

    return intercepted_for(r"VecMask<\w+,\d>::from\(in_ptr", _VECTOR_LOAD, load)


@contextlib.contextmanager
def keeping_loops_whole() -> Iterator[None]:
    """For `i // 24`, torch makes a CPU loop of 300 into 12 times 24, and forgets the rest."""
    kinds = set()

    def write_loop(theirs: Any, scheduling: Any, node: Any) -> Any:
        kinds.add(type(node).__name__)
        return theirs(scheduling, node)

    with (
        _SPLIT_LOOP.intercepted(lambda _, __, nodes: nodes, lambda: "SchedulerNode" in kinds),
        _WRITE_LOOP.watched(write_loop),
    ):
        yield


def passing_floats_whole() -> contextlib.AbstractContextManager[None]:
    """A GPU kernel's launcher takes every number as an integer, even that of `x.item()`."""

    def mended(launcher: str) -> str:
        for name in re.findall(r"\b(?:double|float) var_\d+ = (ks\d+);", launcher):
            launcher = launcher.replace(f"int64_t {name},", f"double {name},", 1)
        return launcher

    return editing_wrapper(lambda text: "".join(map(mended, re.split(r"(?=\bvoid call_)", text))))
