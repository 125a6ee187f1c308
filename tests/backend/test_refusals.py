"""What stops an export is our own error, and the common ones name their fix."""

import executorch_aoti
import pytest
import torch
from torch import nn
from torch.export import Dim

X = torch.ones(4, 3)


class Model(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.step, self.calls = forward, 0
        self.weight, self.memory = nn.Parameter(torch.ones(3)), nn.Buffer(torch.ones(3))

    def forward(self, x):
        return self.step(self, x)


def refusal(model, inputs, folder, **options):
    with pytest.raises(executorch_aoti.Error) as caught:
        executorch_aoti.export(model.eval(), inputs, folder, device="cpu", **options)
    assert not list(folder.iterdir())
    return caught.value


def changes_a_parameter(self, x):
    with torch.no_grad():
        self.weight.add_(1)
    return x * self.weight


def counts_in_python(self, x):
    self.calls += 1
    return x * self.calls


def grows_a_buffer(self, x):
    self.memory = torch.cat([self.memory, x[0]])
    return x


def pools_with_fixed_samples(self, x):
    samples = self.memory.view(1, 1, 3) / 2
    return nn.functional.fractional_max_pool3d(
        x.expand(1, 1, 4, 4, 3), 1, 2, _random_samples=samples
    )


@pytest.mark.parametrize(
    ("forward", "fix"),
    [
        (changes_a_parameter, "register_buffer"),
        (counts_in_python, "keeps state in self.calls"),
        (grows_a_buffer, "A buffer keeps its shape"),
        (lambda self, x: x if x.sum() > 0 else -x, "torch.cond"),
        (lambda self, x: (x, object()), "Return tensors"),
        (lambda self, x: torch.complex(x, x).tan().real, "complex tensors here: aten.tan"),
        (pools_with_fixed_samples, "Omit _random_samples"),
        (lambda self, x: x[x > 0].squeeze(), "Name the dimension"),
    ],
)
def test_a_model_that_no_program_can_match(forward, fix, tmp_path):
    assert fix in str(refusal(Model(forward), (X,), tmp_path))


def test_any_other_failure_keeps_its_cause(tmp_path):
    error = refusal(Model(lambda self, x: {}["absent"]), (X,), tmp_path)
    assert isinstance(error.__cause__, KeyError) and "absent" in str(error)


def test_a_cache_among_the_outputs(tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 24}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2))
    assert "use_cache=False" in str(refusal(model, (torch.randint(40, (1, 5)),), tmp_path))


def test_a_recurrent_layer_with_a_dynamic_length(tmp_path):
    error = refusal(nn.GRU(3, 5), (X,), tmp_path, dynamic_shapes=({0: Dim("length", max=9)},))
    assert "its length cannot be dynamic" in str(error)


def test_experts_that_a_loop_routes_to(tmp_path):
    class Experts(nn.Module):
        def forward(self, x):
            return sum(x * expert for expert in x.argmax(1).unique())

    assert "runs every expert" in str(refusal(Experts(), (X,), tmp_path))


def test_experts_of_transformers_that_a_loop_routes_to(tmp_path):
    from transformers import MixtralConfig, MixtralModel

    sizes = {"vocab_size": 40, "hidden_size": 64, "intermediate_size": 16, "num_hidden_layers": 1}
    model = MixtralModel(MixtralConfig(**sizes, use_cache=False))
    model.set_experts_implementation("eager")
    assert "batched_mm" in str(refusal(model, (torch.randint(40, (1, 5)),), tmp_path))
