"""Keywords, exported programs, strict tracing, and calls in the model's own form."""

import executorch_aoti
import pytest
import torch
from executorch_aoti import Error, InputError
from executorch_aoti._export.capture import methods, tracing
from torch import nn
from torch.export import Dim

from tests.backend import forms as models
from tests.backend import pretrained, test_refusals, traps
from tests.backend.checks import error, run_python

pytestmark = pytest.mark.filterwarnings("ignore")


def structured(program, name):
    return executorch_aoti.load(program.path, structured=True).method(name)


def test_a_signature_has_names_nesting_types_and_sizes(device, forms):
    module = forms.load()
    signature = module.method("nested").signature
    assert str(signature) == (
        "nested(pair: Pair(low=float32[rows, 3], high=float32[rows, 3]), "
        "extras: {'gain': [float32[3]], 7: float32[1]}, mask: float32[rows, 1], *, scale=3, "
        "seen: float32[2]) -> Result(total=float32[rows, 3], parts={'rows': int, "
        "'ends': [Pair(low=float32[2], high=None)]}) where 0 <= rows <= 9"
    )
    names = ["pair.low", "pair.high", "extras['gain'][0]", "extras[7]", "mask", "scale", "seen"]
    assert [each.name for each in signature.inputs] == names
    assert [each.name for each in signature.outputs][:2] == ["seen", "output.total"]
    assert (signature.inputs[4].dtype, signature.inputs[4].shape) == ("float32", ("rows", 1))
    assert signature.sizes == {"rows": (0, 9)}
    assert module.method("version").signature is None


def test_a_structured_call_is_the_models_own(device, forms):
    (pair, extras), named = models.Nested.example(6)
    expected = forms.model["nested"](pair, extras, **named | {"seen": torch.zeros(2)})
    reordered = dict(reversed(extras.items()))
    result = structured(forms, "nested")(pair, reordered, named["mask"], seen=named["seen"])
    assert type(result) is models.Result and error(result.total, expected.total) < 1e-6
    assert result.parts["rows"] == 6 and result.loss is None
    (ends,) = result.parts["ends"]
    assert type(ends) is models.Pair and ends.low.tolist() == [2, 2] and ends.high is None
    assert named["seen"].tolist() == [1, 1]
    assert structured(forms, "version")() == (3,)


def test_keywords_and_flat_calls_give_the_same_tuple(device, forms):
    (pair, extras), named = models.Nested.example(2)
    run = forms.load().method("nested")
    flat = run(*pair, extras["gain"][0], extras[7], named["mask"], 3, named["seen"])
    by_name = run(extras=extras, pair=pair, **named)
    assert type(by_name) is tuple and len(by_name) == len(flat) == 5
    assert torch.equal(by_name[1], flat[1]) and named["seen"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"unused": torch.ones(1)}, "unused was not an input at export"),
        ({"extras": {"gain": [torch.ones(3)]}}, "extras must be like"),
        ({"extras": {"gain": [torch.ones(3)], 7: torch.ones(1), 8: None}}, "extras must be like"),
        ({"extras": {"gain": torch.ones(1, 3), 7: torch.ones(1)}}, r"extras\['gain'\] must be"),
        ({"pair": [torch.ones(2, 3)]}, "pair must be like"),
        ({"scale": 4}, "fixed at export"),
    ],
)
def test_a_call_of_another_form_is_refused(forms, change, message):
    (pair, extras), named = models.Nested.example(2)
    with pytest.raises(InputError, match=message):
        structured(forms, "nested")(**{"pair": pair, "extras": extras, **named, **change})


def test_inputs_that_are_missing_doubled_or_too_many(forms):
    args, named = models.Nested.example(2)
    run = structured(forms, "nested")
    with pytest.raises(InputError, match=r"mask is missing. The program has nested\(pair"):
        run(*args, seen=named["seen"])
    with pytest.raises(InputError, match="pair was given twice"):
        run(*args, pair=args[0], **named)
    with pytest.raises(InputError, match="4 inputs were given by position"):
        run(*args, named["mask"], named["seen"])


def test_a_structured_call_needs_neither_torch_nor_the_models_classes(forms):
    script = """
        import sys, numpy, executorch_aoti
        ones = lambda *shape: numpy.ones(shape, "float32")
        run = executorch_aoti.load(sys.argv[1], structured=True).method("nested")
        extras = {"gain": [ones(3)], 7: ones(1)}
        result = run((3 * ones(2, 3), ones(2, 3)), extras, ones(2, 1), seen=ones(2))
        assert result.total.tolist() == [[9] * 3] * 2 and result[0] is result["total"]
        assert result.parts["ends"][0].low.tolist() == [4, 4] and "torch" not in sys.modules
    """
    run_python(script, forms.path)


def test_a_saved_program_keeps_its_state_and_takes_only_its_own_sizes(device, forms):
    run, eager = structured(forms, "saved"), models.Branching()
    for n in range(2, 23):
        x, doubled = torch.randn(n), torch.randn(2 * n)
        if n % 3 and n <= 20:
            assert error(run(x, doubled=doubled), eager(x, doubled=doubled)) < 1e-5
        else:
            with pytest.raises(InputError):
                run(x, doubled=doubled)
    with pytest.raises(InputError):
        run(torch.ones(4), doubled=torch.ones(12))


def assert_decodes_as(model, run):
    tokens = torch.randint(64, (1, 12))
    expected = model(tokens).logits
    for start, end in [(0, 5), (5, 6), (6, 11), (11, 12)]:
        logits = run(input_ids=tokens[:, start:end], cache_position=torch.arange(start, end))
        assert error(logits, expected[:, start:end]) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("way", ["as it is", "strict", "program", "decomposed"])
def test_transformers_static_cache_wrapper(device, way, tmp_path):
    length, wrapper = Dim("length", max=16), models.with_static_cache(pretrained.causal())
    options = {
        "kwargs": {"input_ids": torch.tensor([[1, 2, 3]]), "cache_position": torch.arange(3)},
        "dynamic_shapes": {"input_ids": {1: length}, "cache_position": {0: length}},
        "strict": way != "as it is",
    }
    if way in ("program", "decomposed"):
        wrapper, options = torch.export.export(wrapper, (), **options), {}
    if way == "decomposed":
        wrapper = wrapper.run_decompositions()
    path = executorch_aoti.export(wrapper, tmp_path, device=device, **options)
    assert_decodes_as(pretrained.causal(), executorch_aoti.load(path, structured=True))


@pytest.mark.slow
def test_programs_of_one_module_share_its_buffers(device, tmp_path):
    model, one = models.Branching(), torch.ones(2)
    programs = {
        name: torch.export.export(model, (torch.ones(n),), {"doubled": torch.ones(2 * n)})
        for name, n in (("short", 1), ("long", 2))
    }
    programs["long"].example_inputs = None
    module = executorch_aoti.load(executorch_aoti.export(programs, tmp_path, device=device))
    assert module.method("short")(one[:1], one)[0].tolist() == [3]
    assert module.method("long")(one, torch.ones(4))[0].tolist() == [5, 5]


def traced(model, inputs, shapes=None, strict=False):
    return tracing.trace(methods.methods_of(model, inputs, None, shapes), "cpu", strict)["forward"]


class Special(nn.Module):
    def forward(self, x):
        return x * (5 if x.shape[0] == 1 else 2)


def test_strict_tracing_rules_out_a_size_at_which_the_model_branches():
    trace = traced(Special(), (torch.ones(3),), ({0: Dim("n", min=1, max=9)},), strict=True)
    assert [type(each).__name__ for each in trace.trace.small_sizes] == ["Unequality"]
    assert trace.signature["text"] == "(x: float32[n]) -> float32[n] where 1 <= n <= 9"


@pytest.mark.parametrize(
    "forward", [test_refusals.counts_in_python, test_refusals.changes_a_parameter]
)
def test_strict_tracing_hides_no_state(forward):
    model = test_refusals.Model(forward)
    with pytest.raises(Error, match=r"keeps state in self\.calls|changes weight"):
        traced(model, (torch.ones(4, 3),), strict=True)
    assert model.calls == 0 and model.weight.tolist() == [1] * 3


def test_strict_tracing_loses_no_assignment():
    """torch's own trace may drop one to a submodule's buffer."""
    model = traps.Store(traps.Memory())
    try:
        written = traced(model, (torch.randn(3),), strict=True).written
    except Error as refusal:
        assert "strict=False" in str(refusal)
    else:
        assert written == traced(model, (torch.randn(3),)).written


def test_sizes_that_a_program_derives_from_another():
    class Halves(nn.Module):
        def forward(self, *parts):
            return parts[0].sum() + parts[1].sum()

    n = Dim("n", min=3, max=8)
    shapes = (({0: 2 * n}, {0: n}),)
    program = torch.export.export(Halves(), (torch.ones(8), torch.ones(4)), dynamic_shapes=shapes)
    text = "(parts_0: float32[2*n], parts_1: float32[n]) -> float32[] where 3 <= n <= 8"
    assert traced(program, None).signature["text"] == text


def test_a_collection_of_shapes_knows_the_examples():
    shapes, x = torch.export.ShapesCollection(), torch.ones(3)
    shapes[x] = {0: Dim("n", min=3)}
    assert traced(nn.Tanh(), (x,), shapes).signature["sizes"] == {"n": [3, None]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kwargs": {"y": 1}}, "do not fit 'forward', which takes input"),
        ({"kwargs": [1]}, "must be a dict"),
        ({"inputs": {"input": torch.ones(1)}}, "Keywords go in kwargs="),
    ],
)
def test_wrong_keywords(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        executorch_aoti.export(nn.Tanh(), folder=tmp_path, device="cpu", **options)
