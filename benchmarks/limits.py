"""The least that a call must do, and the most that the card can."""

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import networks
from benchmarks.models import Workload


def operations(workload: Workload) -> float:
    """Of its products and convolutions. Causal attention needs only half of its own."""
    model, inputs = workload.model, [each.cuda() for each in workload.calls[0]]
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(*inputs)
    is_causal = isinstance(model, networks.Llama) and not model.cached
    attention = counter.get_flop_counts()["Global"].get(torch.ops.aten.bmm, 0)
    return float(counter.get_total_flops() - is_causal * attention / 2)


def bytes_read(workload: Workload) -> int:
    """The weights of its products and convolutions, and the filled part of its cache."""

    def size(tensor: torch.Tensor) -> int:
        return tensor.numel() * tensor.element_size()

    total = 0
    for each in workload.model.modules():
        weight = getattr(each, "weight", None)
        if weight is not None and not isinstance(each, nn.Embedding):
            total += size(weight)
        if isinstance(each, networks.Layer) and hasattr(each, "keys"):
            total += 2 * size(each.keys[:, :, : int(workload.calls[0][1])])
    return total


def of_the_card() -> dict[str, float]:
    """A second's bytes by the memory's clock, and operations as a large product measures them."""
    from triton.testing import do_bench, get_dram_gbps

    def rate(dtype: torch.dtype, side: int = 8192) -> float:
        x = torch.randn(side, side, dtype=dtype, device="cuda")
        return float(2 * side**3 / do_bench(lambda: x @ x.T, return_mode="min") * 1e3)

    rates = {str(each): rate(each) for each in (torch.bfloat16, torch.float16, torch.float32)}
    return {"bytes": get_dram_gbps() * 1e9, **rates}
