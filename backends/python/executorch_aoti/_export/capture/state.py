"""A model's buffers as plain state: one tensor for each piece of memory, whoever holds views of it.

torch.export sees one method, and one buffer at a time. It loses an assignment to a submodule's
buffer, and a write that should show through another view. So it traces `WithState` instead.
"""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from executorch_aoti._compat.tensors import (
    buffer_table,
    parameter_table,
    writes_to,
)
from executorch_aoti._compat.trees import (
    tree_map_only,
)
from executorch_aoti._errors import Error
from executorch_aoti._export.capture import attributes


@dataclasses.dataclass(frozen=True, eq=False)
class Slot:
    """Where a module holds a tensor."""

    name: str
    table: Any  # A dict, or a list.
    key: Any
    tensor: Tensor
    is_buffer: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Piece:
    """Slots whose tensors overlap in memory, and one tensor that holds them all."""

    name: str
    slots: Sequence[Slot]
    whole: Tensor
    offsets: Mapping[Slot, int]  # Empty if each slot holds the whole.

    def view(self, slot: Slot, whole: Tensor) -> Tensor:
        if not self.offsets:
            return whole
        # Detached, or autograd would forbid a write to one view after some writes to another.
        layout = slot.tensor.shape, slot.tensor.stride(), self.offsets[slot]
        return whole.as_strided(*layout).detach()


class State:
    """Of all methods together."""

    def __init__(self, models: Iterable[nn.Module]) -> None:
        slots = {(id(slot.table), slot.key): slot for model in models for slot in _slots(model)}
        groups = [group for group in _overlapping(slots.values()) if _has_buffer(group)]
        self.pieces = [_piece(index, group) for index, group in enumerate(groups)]
        # What the traces did to slots: changed in place, handed on, and left sharing memory.
        self.edited: set[Slot] = set()
        self.moved: set[Slot] = set()
        self.entangled: set[Slot] = set()

    def refuse_what_is_not_followed(self, written: Iterable[str], others: Iterable[Tensor]) -> None:
        """`others` are the tensors that the traces took as constants."""
        if self.entangled and (edited := (self.moved | self.entangled) & self.edited):
            raise Error(
                f"an assignment leaves {_names(self.entangled)} sharing memory with another "
                f"tensor, and {_names(edited)} is changed in place. Assign a .clone()"
            )
        names = set(written)
        slots = [slot for piece in self.pieces if piece.name in names for slot in piece.slots]
        strangers = [*others, *(slot.tensor for each in self.pieces for slot in each.slots)]
        places = {id(other): _extent(other) for other in strangers if _is_plain(other)}
        for piece in (each for each in self.pieces if each.name in names):
            members = {id(slot.tensor) for slot in piece.slots}
            extents = [_extent(slot.tensor) for slot in piece.slots]
            if any(
                _overlap(extent, place)
                for other, place in places.items()
                if other not in members
                for extent in extents
            ):
                raise Error(
                    f"the model writes to {_names(piece.slots)}, whose memory it also holds as "
                    "another type, or outside any buffer. Keep one buffer, and take views of it "
                    "in forward"
                )
        if parameters := [slot for slot in slots if isinstance(slot.tensor, nn.Parameter)]:
            raise changed_parameters(slot.name for slot in parameters)


def changed_parameters(names: Iterable[str]) -> Error:
    return Error(
        f"the model changes {', '.join(sorted(names))}, and only buffers may change. Register it "
        "with register_buffer, or leave the update out, as with nn.Embedding's max_norm"
    )


class WithState(nn.Module):
    """Holds the pieces as its own buffers, and lends the model views of them for a call.

    `graph` is another trace of the model. It runs in the model's place, except in `call_model`.
    """

    def __init__(self, model: nn.Module, state: State, graph: nn.Module | None = None) -> None:
        super().__init__()
        self.model = model
        own = {(id(slot.table), slot.key) for slot in _slots(model)}
        pieces = {
            slot: piece
            for piece in state.pieces
            for slot in piece.slots
            if (id(slot.table), slot.key) in own
        }
        for piece in pieces.values():
            self.register_buffer(piece.name, piece.whole)
        changed: set[str] = set()

        def call(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            wholes = {piece: getattr(self, piece.name) for piece in pieces.values()}
            lent = {slot: piece.view(slot, wholes[piece]) for slot, piece in pieces.items()}
            with _holding(lent):
                versions = {slot: writes_to(tensor) for slot, tensor in lent.items()}
                outputs = run(*args, **kwargs)
                state.edited |= {
                    s for s, tensor in lent.items() if writes_to(tensor) != versions[s]
                }
                held = {slot: _held(slot) for slot in lent}
            _refuse_reshaping(held)
            if assigned := {slot: new for slot, new in held.items() if new is not lent[slot]}:
                _note_assignments(state, pieces, lent, held, list(model.parameters()))
                outputs, values = tree_map_only(Tensor, Tensor.clone, (outputs, assigned))
                for slot, value in values.items():
                    lent[slot].copy_(value.detach())
            return outputs

        def restoring(run: Callable[..., Any]) -> Callable[..., Any]:
            # With the signature by which dynamic_shapes may name the inputs.
            @functools.wraps((graph or model).forward)
            def forward(*args: Any, **kwargs: Any) -> Any:
                with attributes.restored(model, changed):
                    return call(run, *args, **kwargs)

            return forward

        # As functions, so that torch's own care for a module's attributes leaves them alone.
        self.forward = restoring(model if graph is None else _borrowing(graph, model))
        self.call_model = restoring(model)
        self.call_leaving_attributes = functools.partial(call, model)
        self.changed_attributes = changed.copy
        self.hiding_originals = functools.partial(_holding, dict.fromkeys(pieces))


def _borrowing(graph: nn.Module, model: nn.Module) -> Callable[..., Any]:
    """Runs the graph on the tensors that the model holds at that time."""
    owners = {_layout(slot.tensor): slot for slot in _slots(model)}
    pairs = [(slot, owners.get(_layout(slot.tensor))) for slot in _slots(graph)]

    def run(*args: Any, **kwargs: Any) -> Any:
        with _holding({slot: _held(owner) for slot, owner in pairs if owner}):
            return graph(*args, **kwargs)

    return run


def _held(slot: Slot) -> Any:
    try:
        return slot.table[slot.key]
    except LookupError:
        return None


@contextlib.contextmanager
def _holding(tensors: Mapping[Slot, Tensor | None]) -> Iterator[None]:
    before = {slot: slot.table[slot.key] for slot in tensors}
    try:
        for slot, tensor in tensors.items():
            slot.table[slot.key] = tensor
        yield
    finally:
        for slot, tensor in before.items():
            slot.table[slot.key] = tensor


def _refuse_reshaping(held: Mapping[Slot, Any]) -> None:
    for slot, new in held.items():
        kind = (tuple(new.shape), new.dtype) if isinstance(new, Tensor) else None
        # As text, since comparing a dynamic size would make torch assume the answer.
        if str(kind) != str((tuple(slot.tensor.shape), slot.tensor.dtype)):
            raise Error(
                f"{slot.name} is {tuple(slot.tensor.shape)} of {slot.tensor.dtype}, and the model "
                f"makes it {kind and f'{kind[0]} of {kind[1]}'}. A buffer keeps its shape and "
                "type: make it as large as it will get, and write into it, as with index_copy_"
            )


def _note_assignments(
    state: State,
    pieces: Mapping[Slot, Piece],
    lent: Mapping[Slot, Tensor],
    held: Mapping[Slot, Tensor],
    parameters: Sequence[Tensor],
) -> None:
    """An assignment is compiled as a copy, which is the same unless the sharing can be seen."""
    for slot, new in held.items():
        if new is lent[slot]:
            continue
        if len(pieces[slot].slots) > 1:
            raise Error(
                f"the model assigns to {slot.name}, which ends the sharing of memory between "
                f"{_names(pieces[slot].slots)}. Write it with .copy_(), or give each its own tensor"
            )
        if sources := {other for other, old in lent.items() if _shares(new, old)} - {slot}:
            state.moved |= {slot, *sources}
        twins = {other for other, tensor in held.items() if _shares(new, tensor)}
        if len(twins) > 1 or any(_shares(new, each) for each in parameters):
            state.entangled |= twins


def _shares(one: Tensor, other: Tensor) -> bool:
    return one.untyped_storage() is other.untyped_storage()


def _names(slots: Iterable[Slot]) -> str:
    return ", ".join(sorted({slot.name for slot in slots}))


def _is_plain(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and type(value) in (Tensor, nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_meta or value.is_quantized)
    )


def _slots(model: nn.Module) -> Iterator[Slot]:
    """Also those in lists and objects, as where a cache of transformers' holds the buffers."""
    tables = {
        id(table): (prefix, table, table is buffer_table(module))
        for prefix, module in model.named_modules()
        for table in (buffer_table(module), parameter_table(module), vars(module))
    }
    for name, table in attributes.containers(model):
        if type(table) in (dict, list):
            tables.setdefault(id(table), (name.removeprefix("self."), table, False))
    for prefix, table, is_buffer in tables.values():
        for key, value in attributes.contents(table).items():
            if _is_plain(value):
                yield Slot(f"{prefix}.{key}".lstrip("."), table, key, value, is_buffer)


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _has_buffer(slots: Iterable[Slot]) -> bool:
    return any(slot.is_buffer for slot in slots)


def _extent(tensor: Tensor) -> range:
    """The addresses from its first byte to its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + length)


def _overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def _overlapping(slots: Iterable[Slot]) -> Iterator[list[Slot]]:
    """In groups of one type each, in the order of their first members."""
    order = {slot: index for index, slot in enumerate(slots)}
    groups: list[list[Slot]] = []
    last: dict[torch.dtype, tuple[list[Slot], int]] = {}
    for slot in sorted(order, key=lambda each: each.tensor.data_ptr()):
        extent = _extent(slot.tensor)
        group, end = last.get(slot.tensor.dtype, ([], 0))
        if not extent or extent.start >= end:
            groups.append(group := [])
        group.append(slot)
        if extent:
            last[slot.tensor.dtype] = group, max(end, extent.stop)
    groups = [sorted(group, key=order.__getitem__) for group in groups]
    yield from sorted(groups, key=lambda group: order[group[0]])


def _piece(index: int, slots: Sequence[Slot]) -> Piece:
    name = re.sub(r"\W", "_", f"state{index}_{slots[0].name}", flags=re.ASCII)
    tensors = [slot.tensor.detach() for slot in slots]
    first = tensors[0]
    if len(set(map(_layout, tensors))) == 1:
        fills_storage = first.nbytes == first.untyped_storage().nbytes()
        is_usable = fills_storage and not first.is_inference()
        return Piece(name, slots, first if is_usable else first.clone(), {})
    start, width = min(each.data_ptr() for each in tensors), first.element_size()
    whole = first.new_zeros((max(_extent(each).stop for each in tensors) - start) // width)
    offsets = {slot: (slot.tensor.data_ptr() - start) // width for slot in slots}
    for slot, tensor in zip(slots, tensors, strict=True):
        length = len(_extent(tensor)) // width
        whole.narrow(0, offsets[slot], length).copy_(tensor.as_strided((length,), (1,)))
    return Piece(name, slots, whole, offsets)
