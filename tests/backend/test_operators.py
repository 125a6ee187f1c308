import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from buildkit.binaries.fatbin import device_code
from buildkit.programs.payload import read_payload
from buildkit.programs.program import read_program
from tests.backend.checks import CALLS, error


def wrong_cases(program, tolerance):
    module = program.load()
    model = program.model.to(program.device)
    wrong = {}
    for _ in range(CALLS):
        inputs = model.examples()
        with (
            torch.no_grad(),
            torch.backends.cudnn.flags(enabled=False),
            sdpa_kernel(SDPBackend.MATH),
        ):
            expected = model.cases(*(each.to(program.device) for each in inputs))
        for (name, wanted), got in zip(expected.items(), module(*inputs), strict=True):
            assert got.dtype == wanted.dtype, name
            if error(got, wanted) > (tolerance if wanted.is_floating_point() else 0):
                wrong[name] = error(got, wanted)
    return wrong


def test_every_case_matches_eager_in_float32(device, operators):
    assert wrong_cases(operators, 1e-5) == {}


def test_every_case_matches_eager_in_bfloat16(device, half_operators):
    assert wrong_cases(half_operators, 1.5e-2) == {}


@pytest.mark.gpu
def test_autotuning_and_another_architecture_in_float16(tuned_products):
    assert wrong_cases(tuned_products, 3e-3) == {}
    # This GPU runs only its own code, so the other's is looked for in the file.
    major, minor = torch.cuda.get_device_capability()
    wanted = {10 * major + minor, 100}
    program = read_program(tuned_products.path)
    (variant,) = read_payload(program.delegates[0].payload).variants
    held = device_code(program.named_data[variant.library_key])
    assert (held.native, held.ptx) == (wanted, {min(*wanted, 89)})
    assert variant.code == held


def test_random_numbers_are_new_on_every_call(device, awkward):
    noise = awkward.load().method("noise")
    draws = torch.stack([noise(torch.zeros(512))[0] for _ in range(8)])
    assert len(draws.unique(dim=0)) == 8
    assert draws.min() >= 0 and draws.max() < 1
    assert abs(draws.mean() - 0.5) < 0.05


def test_samples_follow_their_weights(device, awkward):
    _, draws = awkward.load().method("noise")(torch.zeros(512))
    assert error(draws.bincount() / len(draws), torch.arange(4) / 6) < 0.1


def convolutions_of_nan(program):
    image, *rest = program.model.examples()
    count = len(program.model.parts[0].cases(image))
    return program.load()(image.fill_(torch.nan), *rest)[:count]


def test_nan_passes_through_every_convolution_in_float32(device, operators):
    assert all(output.isnan().any() for output in convolutions_of_nan(operators))


def test_nan_passes_through_every_convolution_in_bfloat16(device, half_operators):
    assert all(output.isnan().any() for output in convolutions_of_nan(half_operators))


def test_a_branch_is_taken_anew_on_every_call(device, awkward):
    branch = awkward.load().method("branch")
    for sign in (1, 1, 1, -1, 1, -1):
        x = sign * torch.rand(512)
        assert error(branch(x)[0], x.sin() if sign > 0 else x * 2) < 1e-6


def test_patches_and_pooling_at_sizes_that_they_do_not_divide(device, awkward):
    (model, _), patches = awkward.model["patches"], awkward.load().method("patches")
    for shape in [(1, 3, 8, 8), (3, 3, 41, 30), (2, 3, 16, 24)]:
        x = torch.randn(shape)
        assert error(patches(x)[0], model(x)) < 1e-5


def test_as_strided_sees_the_layouts_that_eager_has(device, awkward):
    model, (x,) = awkward.model["raw_storage"]
    for got, wanted in zip(awkward.load().method("raw_storage")(x), model(x), strict=True):
        assert error(got, wanted) < 1e-5
