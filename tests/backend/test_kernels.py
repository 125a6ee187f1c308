"""The specialised kernels against eager, and the choice among kernels."""

import re

import executorch_aoti
import pytest
import torch

from tests.backend.catalog import KERNEL_CASES
from tests.backend.checks import error, run_python
from tests.backend.test_operators import wrong_cases

TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}
ON_THE_HOST = {
    "mobile_float32": [],
    "spelled_attention_float32": [],
    "quantized_float32": [],
    "decoder_layers_float32": [],
    "decoder_layers_bfloat16": [pytest.mark.slow],
    "streamed_float32": [],
    "streamed_bfloat16": [pytest.mark.slow],
    "quantized_bfloat16": [pytest.mark.slow],
}


@pytest.mark.parametrize(
    "program",
    [pytest.param(name, marks=marks, id=f"cpu-{name}") for name, marks in ON_THE_HOST.items()]
    + [pytest.param(name, marks=pytest.mark.gpu, id=f"cuda-{name}") for name in KERNEL_CASES],
    indirect=True,
)
def test_every_case_matches_eager(program):
    tolerance = TOLERANCES[KERNEL_CASES[program.name][1]]
    # Hopper's tensor cores add float8 products with fewer bits than float32 has.
    looser = {"scaled_mm": 1e-3} if program.device == "cuda" else {}
    wrong = wrong_cases(program, tolerance)
    if program.device == "cpu":  # A few rows times integers are rounded to 16 bits.
        looser = dict.fromkeys(filter(re.compile(r"int[48].*_[134]$").match, wrong), 5e-5)
    assert {name: each for name, each in wrong.items() if each > looser.get(name, 0)} == {}


def test_norms_go_to_one_kernel_with_their_sums(device, decoder_layers_float32):
    model = decoder_layers_float32.model
    steps = decoder_layers_float32.load().profile(*model.examples()).steps
    two_for_each_width, others = 2 * len(model.WIDTHS), 5
    assert [each.kernel for each in steps].count("add_and_norm") == two_for_each_width + others


def test_quantised_weights_stay_small(device, quantized_float32):
    weights = 104 * 2240
    one_byte_each, half_a_byte_each = 3 * weights + 88 * 2240, 2 * weights / 2
    scales = weights * (5 / 64 + 5 / 32 + 4 / 16)
    size = quantized_float32.path.with_suffix(".ptd").stat().st_size
    assert 1 < size / (one_byte_each + half_a_byte_each + scales) < 1.05


@pytest.mark.gpu
def test_packed_int4_weights_take_more_rows_than_a_grid_holds(tmp_path):
    class Packed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            codes = torch.randint(256, (64, 64), dtype=torch.uint8, device="cuda")
            self.weights = torch.nn.Buffer(torch.ops.aten._convert_weight_to_int4pack(codes, 2))
            self.factors = torch.nn.Buffer(torch.rand(4, 64, 2, device="cuda").bfloat16())

        def forward(self, x):
            return torch.ops.aten._weight_int4pack_mm(x, self.weights, 32, self.factors)

    model, x = Packed(), torch.randn(16 * 65535 + 40, 128, device="cuda").bfloat16()
    (y,) = executorch_aoti.load(executorch_aoti.export(model, (x,), tmp_path))(x)
    for rows in (slice(80), slice(-80, None)):
        assert error(y[rows], model(x[rows])) < TOLERANCES[torch.bfloat16]


@pytest.mark.gpu
def test_tf32_is_used_when_chosen(tf32):
    assert wrong_cases(tf32, 1e-3) == {}
    assert wrong_cases(tf32, 1e-5).keys() == {"linear", "convolution"}


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [torch.as_tensor, torch.Tensor.numpy])
def test_pinned_inputs_are_filled_in_place(tf32, kind):
    module = tf32.load()
    pinned = [module.pinned(kind(each)) for each in tf32.model.examples()]
    assert all(torch.as_tensor(each).is_pinned() for each in pinned)
    for _ in range(3):
        inputs = tf32.model.examples()
        for place, each in zip(pinned, inputs, strict=True):
            place[...] = kind(each)
        for got, wanted in zip(module(*pinned), module(*inputs), strict=True):
            assert error(got, wanted) == 0


@pytest.mark.gpu
def test_the_tuning_cache_is_used_and_does_no_harm(tf32, tmp_path, monkeypatch):
    def check():
        script = """
            import sys, executorch_aoti
            from tests.backend import catalog, checks

            model = catalog.build("tf32", "cuda").model
            inputs = model.examples()
            for got, wanted in zip(executorch_aoti.load(sys.argv[1])(*inputs), model(*inputs)):
                assert checks.error(got, wanted) < 1e-3
        """
        run_python(script, tf32.path)

    monkeypatch.setenv("EXECUTORCH_AOTI_CACHE", str(tmp_path))
    check()
    (file,) = (each for each in tmp_path.rglob("*") if each.is_file())
    choices = file.read_text()
    check()
    assert choices.split() and file.read_text() == choices

    keys = choices.split()[::3]
    file.write_bytes(
        b"\xff\0 x\n" + "\n".join(f"{key} {n} 9999" for n, key in enumerate(keys)).encode()
    )
    check()
    monkeypatch.setenv("EXECUTORCH_AOTI_CACHE", str(file / "not a folder"))
    check()
