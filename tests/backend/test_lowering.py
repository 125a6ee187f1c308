"""Steps of the exporter whose effect a model's outputs do not show."""

import pytest
import torch
from executorch_aoti._compat import triton_kernels
from executorch_aoti._export import passes
from executorch_aoti._export.capture import aten_model
from executorch_aoti._export.compile import folding, gpu_kernels
from executorch_aoti._export.passes import attention, merged_linears
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from tests.backend.kernel_models import SpelledAttention


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key = nn.Linear(8, 16), nn.Linear(8, 8, bias=False)
        self.twice, self.odd = nn.Linear(8, 8), nn.Linear(8, 3)

    def forward(self, x):
        return self.query(x), self.twice(self.twice(x)), self.odd(x), self.key(x)


def test_only_layers_that_gain_by_it_are_merged():
    model, x = Layers(), torch.randn(2, 8)
    module = torch.export.export(model, (x,)).module()
    merged_linears.merge(module.graph, None)
    module.recompile()
    (merged,) = module.graph.find_nodes(op="call_function", target=merged_linears.linears)
    assert [weight.target for weight in merged.args[1]] == ["query.weight", "key.weight"]
    torch.testing.assert_close(module(x), model(x))


def test_attention_that_is_spelled_out_becomes_the_operator():
    model = SpelledAttention()
    program = torch.export.export(model, model.examples()).run_decompositions({})
    module = aten_model.to_model(program, "cpu", set()).module
    passes.apply(module, "cpu", 0)
    fused = module.graph.find_nodes(op="call_function", target=attention.attend)
    assert len(fused) == sum(not name.startswith("kept") for name in model.cases(*model.examples()))
    assert [node.kwargs["mask"] for node in fused if node.kwargs["causal"]] == [None]


@pytest.fixture(scope="module")
def ptx():
    """Triton compiles for a named GPU without one. Its sine reads a table of constants."""
    triton = pytest.importorskip("triton")
    global tl  # Triton looks names up in the module.
    tl = triton.language

    @triton.jit
    def sine(values):
        places = values + tl.arange(0, 128)
        tl.store(places, tl.extra.cuda.libdevice.sin(tl.load(places)))

    source = triton.compiler.ASTSource(sine, {"values": "*fp32"})
    return triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32)).asm["ptx"]


def test_a_kernel_waits_before_it_touches_memory(ptx):
    changed = gpu_kernels.awaiting(ptx)
    assert "ld.global.nc" in ptx and "ld.global.nc" not in changed
    assert changed.index("griddepcontrol.wait") < changed.index("ld.global")
    assert b"executorch_aoti_awaits" in triton_kernels.cubin_of(changed, 90)


def folded(function, *weights):
    """The operators that are left, and the new weights."""
    holder = nn.Module()
    holder.weights = nn.ParameterList(nn.Parameter(each, requires_grad=False) for each in weights)
    module = make_fx(lambda x: function(x, *holder.weights))(torch.ones(4, 4))
    made = []

    def new_weight(node, value):
        made.append(value)
        module.register_buffer(f"new{len(made)}", value)
        with module.graph.inserting_before(node):
            return module.graph.get_attr(f"new{len(made)}")

    folding.fold(module.graph, lambda node: getattr(module, node.target), new_weight)
    calls = [node.target for node in module.graph.nodes if node.op == "call_function"]
    return [each.overloadpacket.__name__ for each in calls], made


def test_what_a_weight_alone_gives_is_computed_once():
    weight = torch.randn(4, 4)
    left, (made,) = folded(lambda x, w: x @ (w * 2).T @ (w * 2).T, weight)
    assert left == ["mm", "mm"] and torch.equal(made, (weight * 2).T)


def test_random_numbers_and_quantised_weights_are_not_folded():
    small = torch.ones(4, 4, dtype=torch.int8)
    left, made = folded(lambda x, w, q: x @ torch.rand_like(w) @ q.float(), torch.ones(4, 4), small)
    assert left == ["rand_like", "mm", "_to_copy", "mm"] and made[1].dtype == torch.int8
