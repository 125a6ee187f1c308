"""Recurrent layers on the delegate's operators.

transformers' hybrids each call the same few functions, by the names of the kernels that they may
stand for. With no cache, those are given all of a step's tokens, so that is where ours go.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import ACT2FN

from executorch_aoti._export.operators import recurrence as operators
from executorch_aoti._running.settings import Line
from executorch_aoti._sources.decoders import steps

_ALIGNMENT = 16  # See ops/recurrence.h.


def _state(floats: int) -> Line:
    return "state", -(-4 * floats // _ALIGNMENT) * _ALIGNMENT


def _history(inputs: Tensor, count: int) -> Tensor:
    step = steps.current()
    step.next_layer(lambda: _state(count * inputs.shape[2]))
    if step.rehearsed is None:
        return operators.cached_history(inputs, step.positions, step.layer, count)  # type: ignore[no-any-return]
    (whole,) = step.with_past(1, inputs)
    return functional.pad(whole, (0, 0, count, -inputs.shape[1]))[:, -count:]


def _recur(
    query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, rate: Tensor | None = None
) -> Tensor:
    step = steps.current()
    if key.shape[3] > operators.WIDEST_KEY:
        raise steps.Unsuited(f"its recurrent keys are wider than {operators.WIDEST_KEY}")
    step.next_layer(lambda: _state(math.prod(value.shape[2:]) * key.shape[3]))
    given = [query.float(), key.float(), value.float(), log_decay.float().exp()]
    rates = None if rate is None else rate.float()
    if step.rehearsed is None:
        return operators.cached_recurrence(*given, rates, step.positions, step.layer)  # type: ignore[no-any-return]
    q, k, v, decay, *rest = step.with_past(1, *given, *([] if rates is None else [rates]))
    return operators.recur(q, k, v, decay, rest[0] if rest else None)[:, -value.shape[1] :]


def _convolution(
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    **_: Any,
) -> Tensor:
    """Causal, and of each channel alone. It takes and gives [batch, channels, length]."""
    inputs, taps = hidden_states.mT.to(weight.dtype).float(), weight.shape[1]
    whole = torch.cat([_history(inputs, (taps - 1) * dilation), inputs], 1)
    terms = (whole.narrow(1, n * dilation, inputs.shape[1]) * weight[:, n] for n in range(taps))
    out = torch.stack(list(terms)).sum(0) + (0 if bias is None else bias)
    out = out.to(weight.dtype) if activation is None else ACT2FN[activation](out.to(weight.dtype))
    return out.to(hidden_states.dtype).mT


def _delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> tuple[Tensor, None]:
    def unit(x: Tensor) -> Tensor:
        length = (x * x).sum(-1, keepdim=True) + 1e-6
        return x * length.rsqrt() if use_qk_l2norm_in_kernel else x

    scaled, log_decay = (
        unit(query.float()) * key.shape[3] ** -0.5,
        g if g.dim() == 4 else g[..., None],
    )
    return _recur(scaled, unit(key.float()), value, log_decay, beta).to(query.dtype), None


def _mamba_2(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    **_: Any,
) -> Tensor:
    dt = dt if dt_bias is None else dt + dt_bias.to(dt.dtype)
    dt = (functional.softplus(dt) if dt_softplus else dt).clamp(*dt_limit).float()[..., None]
    out = _recur(C, B, hidden_states * dt, A[:, None] * dt)
    return out if D is None else out + D[:, None] * hidden_states.float()


def _mamba(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    **_: Any,
) -> Tensor:
    """Each channel is a head, with one value. The length comes last."""
    dt = dt if delta_bias is None else dt + delta_bias.to(dt.dtype)[:, None]
    dt = (functional.softplus(dt) if delta_softplus else dt).mT.float()[..., None]
    out = _recur(C.mT[:, :, None], B.mT[:, :, None], hidden_states.mT[..., None] * dt, A * dt)
    out = out[..., 0].mT + (0 if D is None else D[:, None] * hidden_states)
    return (out if z is None else out * functional.silu(z)).to(hidden_states.dtype)


_IN_PLACE_OF: dict[str, Callable[..., Any]] = {
    "causal_conv1d_fn": _convolution,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _delta_rule,
    "mamba2_chunk_scan": _mamba_2,
    "mamba_selective_scan": _mamba,
}


def functions_of(model: nn.Module) -> list[tuple[str, str]]:
    """The module and the name of each that the model's code has."""
    modules = sorted({type(each).__module__ for each in model.modules()})
    return [(at, name) for at in modules for name in _IN_PLACE_OF if name in vars(sys.modules[at])]


@contextlib.contextmanager
def replacing(functions: list[tuple[str, str]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, name in functions:
            stack.enter_context(mock.patch.object(sys.modules[module], name, _IN_PLACE_OF[name]))
        yield
