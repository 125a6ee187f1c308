"""Every convolution becomes one channels-last operator, with its norm, residual and activation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn import functional

from executorch_aoti._errors import Error
from executorch_aoti._export.graphs.nodes import (
    named_arguments,
    per_dimension,
    redirect,
    sole_first_result,
    sole_user,
)
from executorch_aoti._export.operators.convolution import ACTIVATIONS
from executorch_aoti._export.passes import channels_last

aten = torch.ops.aten

_TRANSPOSED = {
    aten.conv_transpose1d.default,
    aten.conv_transpose2d.input,
    aten.conv_transpose3d.input,
}
_CONVOLUTIONS = _TRANSPOSED | {
    aten.convolution.default,
    aten._convolution.default,
    *(op.default for op in (aten.conv1d, aten.conv2d, aten.conv3d)),
    *(op.padding for op in (aten.conv1d, aten.conv2d, aten.conv3d)),
}
# Each with the arguments that it must have.
_ACTIVATIONS: dict[Any, tuple[Any, dict[str, Any]]] = {
    aten.relu.default: (functional.relu, {}),
    aten.relu6.default: (functional.relu6, {}),
    aten.hardtanh.default: (functional.relu6, {"min_val": 0, "max_val": 6}),
    aten.silu.default: (functional.silu, {}),
    aten.hardswish.default: (functional.hardswish, {}),
    aten.gelu.default: (functional.gelu, {"approximate": "none"}),
}


def rewrite(node: Node) -> None:
    if node.target not in _CONVOLUTIONS:
        return
    result = node.meta["val"]
    if not result.is_floating_point():
        raise Error(f"{node.target} of {result.dtype} is not supported. Use a floating type")
    given = named_arguments(node)
    arguments = {name: given[name] for name in ("weight", "bias", "groups")}
    arguments |= {name: given[name] or None for name in ("stride", "padding", "dilation")}
    if node.target in _TRANSPOSED or given.get("transposed"):
        arguments["output_padding"] = given["output_padding"] or [0]

    chain = [node]
    if result.dim() == given["weight"].meta["val"].dim():
        arguments |= _take_norm(chain) | _take_residual(chain) | _take_activation(chain)
    chain[-1].meta["nn_module_stack"] = node.meta.get("nn_module_stack", {})  # For profiles.
    # The last node is the one whose place comes after all the arguments.
    redirect(chain.pop(), convolve, image=given["input"], **arguments)
    for absorbed in reversed(chain):
        node.graph.erase_node(absorbed)


def _take_norm(chain: list[Node]) -> dict[str, Any]:
    norm = sole_user(
        chain[-1], aten.batch_norm.default, aten._native_batch_norm_legit_no_training.default
    )
    if norm is None or (given := named_arguments(norm)).get("training"):
        return {}
    nodes = [norm]
    if norm.target is not aten.batch_norm.default:
        first = sole_first_result(norm)
        if first is None:
            return {}
        nodes.append(first)
    chain += nodes
    names = ("weight", "bias", "running_mean", "running_var", "eps")
    return {"norm": tuple(given[name] for name in names)}


def _take_residual(chain: list[Node]) -> dict[str, Any]:
    add = sole_user(chain[-1], aten.add.Tensor)
    if add is None or named_arguments(add)["alpha"] != 1 or len(add.all_input_nodes) != 2:
        return {}
    (other,) = (each for each in add.all_input_nodes if each is not chain[-1])
    ours, theirs = chain[-1].meta["val"], other.meta.get("val")
    if not isinstance(theirs, Tensor) or (ours.dtype, ours.dim()) != (theirs.dtype, theirs.dim()):
        return {}
    if not statically_known_true(sym_eq(tuple(ours.shape), tuple(theirs.shape))):
        return {}
    chain.append(add)
    return {"residual": other}


def _take_activation(chain: list[Node]) -> dict[str, Any]:
    node = sole_user(chain[-1], *_ACTIVATIONS)
    if node is None:
        return {}
    function, needed = _ACTIVATIONS[node.target]
    # On the host, Inductor's vectorised loops are quicker for all but the plainest.
    if function is not functional.relu and not node.meta["val"].is_cuda:
        return {}
    if any(named_arguments(node)[name] != value for name, value in needed.items()):
        return {}
    chain.append(node)
    return {"activation": ACTIVATIONS.index(function)}


def convolve(
    image: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    stride: Sequence[int] | None,
    padding: Sequence[int] | str | None,
    dilation: Sequence[int] | None,
    output_padding: Sequence[int] | None = None,
    norm: tuple[Tensor | None, Tensor | None, Tensor, Tensor, float] | None = None,
    residual: Tensor | None = None,
    activation: int = 0,
) -> Tensor:
    """Any of torch's convolutions; a transposed one has an `output_padding`."""
    rank = weight.dim() - 2
    batched = image.dim() == weight.dim()
    image = image if batched else image[None]
    steps, gaps = per_dimension(stride or [1], rank), per_dimension(dilation or [1], rank)
    reaches = [gap * (size - 1) for gap, size in zip(gaps, weight.shape[2:], strict=True)]
    if padding == "same":
        margins = [(reach // 2, reach - reach // 2) for reach in reaches]
    else:
        amounts = [0] if padding is None or isinstance(padding, str) else padding
        margins = [(amount, amount) for amount in per_dimension(amounts, rank)]

    if output_padding is not None:
        weight = torch.unflatten(weight, 0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    if norm is not None:
        weight, bias = _fold_norm(weight, bias, *norm)
    problem = channels_last.Convolution(
        image.movedim(1, -1),
        weight.movedim(1, -1),
        bias,
        None if residual is None else residual.movedim(1, -1),
        steps,
        margins,
        gaps,
        groups,
        activation,
    )
    if output_padding is None:
        out = channels_last.convolve(problem)
    else:
        out = channels_last.convolve_transposed(problem, per_dimension(output_padding, rank))
    return out.movedim(-1, 1) if batched else out.movedim(-1, 1)[0]


def _fold_norm(
    weight: Tensor,
    bias: Tensor | None,
    gain: Tensor | None,
    shift: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
) -> tuple[Tensor, Tensor]:
    wide = torch.promote_types(weight.dtype, torch.float32)
    scale = torch.rsqrt(variance.to(wide) + epsilon) * (1 if gain is None else gain)
    folded = ((0 if bias is None else bias) - mean.to(wide)) * scale + (
        0 if shift is None else shift
    )
    scaled = weight * scale.reshape(-1, *[1] * (weight.dim() - 1))
    return scaled.to(weight.dtype), folded.to(weight.dtype)
