"""What a call promises: state, shapes, kinds of array, and other ways in."""

import numpy
import pytest
import torch

from tests.backend.checks import CALLS, RUNNER, error, needs_executorch_runtime, run, run_python


def pair(batch=3):
    return torch.randn(batch, 16), torch.randn(batch, 16)


def assert_close(outputs, expected):
    assert max(error(*each) for each in zip(outputs, expected, strict=True)) < 1e-5


def test_state_is_kept_shared_between_methods_and_reset(device, stateful):
    module, square = stateful.load(), torch.randn(16, 16)
    counter, peek = (stateful.model[name][0] for name in ("forward", "peek"))
    first = pair()
    fresh = module(*first)
    assert_close(fresh, counter(*first))
    for batch in (3, 1, 300, 3, 3, 1, 1):
        inputs = pair(batch)
        assert_close(module(*inputs), counter(*inputs))
        assert_close(module.method("peek")(square), peek(square))
    module.reset()
    assert_close(module(*first), fresh)


def test_two_loads_of_a_program_have_their_own_state(device, stateful):
    one, other = stateful.load(), stateful.load()
    for _ in range(CALLS):
        one(*pair())
    assert other(*pair())[1].item() == 1


def test_more_shapes_than_graphs_are_kept_for(device, stateful):
    module, linear = stateful.load(), stateful.model["forward"][0].linear
    for batch in [*range(100, 0, -1)] * 2 + [100] * 20 + [1] * 20 + [200] * CALLS:
        x, y = pair(batch)
        assert error(module(x, y)[0], linear(x) + y) < 1e-5


def test_a_size_without_a_maximum_may_pass_the_examples(device, awkward):
    x = torch.rand(2000)
    assert error(awkward.load().method("outer")(x)[0], x * x.max()) < 1e-6


def test_the_runner_takes_the_examples_size_where_there_is_no_maximum(awkward):
    assert "float32[512]" in run(RUNNER, awkward.path, "--method=outer").stdout


def test_outputs_outlive_later_calls_and_the_module(device, stateful):
    module, linear = stateful.load(), stateful.model["forward"][0].linear
    inputs = [pair(300) for _ in range(8)]
    outputs = [module(x.to(device), y.to(device))[0] for x, y in inputs]
    del module
    assert {output.device.type for output in outputs} == {device}
    assert_close(outputs, [linear(x) + y for x, y in inputs])


def test_inputs_of_any_layout(device, stateful):
    module, linear = stateful.load(), stateful.model["forward"][0].linear
    base = torch.randn(40, 40, device=device)
    for x in (base[:16, :5].T, base[1:11:2, 3:19], base[0, :16].expand(5, 16)):
        assert error(module(x, x.cpu())[0], linear(x.cpu()) + x.cpu()) < 1e-5
    backwards = base.cpu().numpy()[::-8, 15::-1]
    expected = linear(torch.tensor(backwards.copy())).detach() + torch.tensor(backwards.copy())
    (output, *_) = module(backwards, backwards)
    assert isinstance(output, numpy.ndarray) and error(output, expected) < 1e-5
    assert not module(torch.randn(2, 16, requires_grad=True), torch.randn(2, 16))[0].requires_grad


@pytest.mark.gpu
def test_device_tensors_follow_the_callers_stream(stateful):
    module, linear = stateful.load(), stateful.model["forward"][0].linear.cuda()
    with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
        for _ in range(6):
            x = torch.zeros(64, 16, device="cuda")
            torch.cuda._sleep(50_000_000)  # The input is not ready when the call is made.
            x.normal_()
            assert error(module(x, x)[0] * 1, linear(x) + x) < 1e-5


@pytest.mark.gpu
def test_warm_calls_allocate_nothing_and_replay_a_graph(stateful):
    module, inputs = stateful.load(), [each.cuda() for each in pair()]
    for _ in range(CALLS):
        module(*inputs)
    with torch.profiler.profile() as profile:
        for _ in range(5):
            module(*inputs)
    calls = [event.name for event in profile.events()]
    assert calls.count("cudaGraphLaunch") == 5
    assert not [name for name in calls if "Malloc" in name or "Free" in name or "HtoD" in name]
    assert "cudaStreamSynchronize" not in calls


@pytest.mark.gpu
def test_pinned_inputs_may_change_as_soon_as_the_call_returns(operators):
    module, (first, *rest) = operators.load(), operators.model.examples()
    expected = module(first, *rest)
    for _ in range(CALLS):
        on_gpu, pinned = first.cuda(), [each.pin_memory() for each in rest]
        torch.cuda._sleep(500_000_000)
        outputs = module(on_gpu, *pinned)
        for each in pinned:
            each.zero_()
        assert_close(outputs, expected)


class Foreign:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.gpu
def test_torchs_stream_is_waited_for_behind_an_input_of_another_framework(stateful):
    class Ready(Foreign):
        def __init__(self, tensor):
            super().__init__(tensor)
            self.__dlpack__ = lambda stream: torch.utils.dlpack.to_dlpack(tensor)

    module, linear = stateful.load(), stateful.model["forward"][0].linear
    for _ in range(2 * CALLS):
        x, y = pair()
        first, values, late = Ready(x.cuda()), y.cuda(), torch.zeros_like(y).cuda()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(500_000_000)
            (output, *_) = module(first, late.copy_(values))
        assert error(torch.utils.dlpack.from_dlpack(output.__dlpack__()), linear(x) + y) < 1e-5


@pytest.mark.gpu
def test_outputs_for_another_framework_are_ready_on_any_stream(stateful):
    module, linear = stateful.load(), stateful.model["forward"][0].linear
    side = torch.cuda.Stream()
    for _ in range(2 * CALLS):
        x, y = pair()
        inputs = Foreign(x.cuda()), Foreign(y.cuda())
        torch.cuda._sleep(500_000_000)
        (output, *_) = module(*inputs)
        with torch.cuda.stream(side):
            assert error(torch.utils.dlpack.from_dlpack(output.__dlpack__()), linear(x) + y) < 1e-5


@pytest.mark.gpu
def test_other_dlpack_arrays_come_back_as_their_kind(stateful):
    cupy = pytest.importorskip("cupy")
    x, y = pair()
    (output, *_) = stateful.load()(cupy.asarray(x.numpy()), cupy.asarray(y.numpy()))
    assert isinstance(output, cupy.ndarray)
    assert error(output.get(), stateful.model["forward"][0](x, y)[0]) < 1e-5


def test_several_partitions_after_xnnpack(device, mixed):
    module = mixed.load()
    assert (
        mixed.path.read_bytes().count(b"BKAOTI") > 1
        and b"XnnpackBackend" in mixed.path.read_bytes()
    )
    for batch in (4, 9, 4, 4):
        x = torch.randn(batch, 8)
        (real, whole), (expected_real, expected_whole) = module(x.to(device)), mixed.model(x)
        assert error(real, expected_real) < 1e-5
        assert torch.equal(whole, expected_whole)


def test_running_needs_no_torch(verified_program):
    script = """
        import sys, numpy
        sys.modules["torch"] = None
        import executorch_aoti
        folder = sys.argv[1]
        (y,) = executorch_aoti.load(folder + "/model.pte")(numpy.load(folder + "/input_0.npy"))
        assert numpy.allclose(y, numpy.load(folder + "/expected_0.npy"), atol=1e-5)
        assert "libtorch" not in open("/proc/self/maps").read()
    """
    run_python(script, verified_program)


@needs_executorch_runtime
@pytest.mark.parametrize(
    "imports",
    [
        "import executorch_aoti, torch, executorch.runtime",
        "import torch, executorch.runtime, executorch_aoti",
        # Now libtorch's own aoti_torch_* functions come first in every lookup.
        "import sys, os; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL); import torch; "
        "sys.setdlopenflags(os.RTLD_NOW); import executorch_aoti, executorch.runtime",
    ],
    ids=["ours-first", "ours-last", "torch-global"],
)
def test_executorch_runtime_in_any_order_of_imports(device, stateful, imports):
    script = """
import sys
data = sys.argv[1].replace(".pte", ".ptd")
program = executorch.runtime.Runtime.get().load_program(sys.argv[1], data_path=data)
forward, peek = program.load_method("forward"), program.load_method("peek")
module = executorch_aoti.load(sys.argv[1])
for batch in (3, 7, 7, 7):
    inputs, square = (torch.randn(batch, 16), torch.randn(batch, 16)), torch.randn(16, 16)
    torch.testing.assert_close(tuple(forward.execute(inputs)), module(*inputs))
    torch.testing.assert_close(tuple(peek.execute([square])), module.method("peek")(square))
"""
    run_python(imports + script, stateful.path)


def test_the_runner_reads_and_writes_npy(device, stateful, tmp_path):
    x, y = pair(5)
    expected = stateful.model["forward"][0](x, y)[0].detach()
    for name, array in {
        "x": numpy.asfortranarray(x),
        "y": y,
        "right": expected,
        "wrong": -expected,
    }.items():
        numpy.save(tmp_path / name, array)
    command = [RUNNER, stateful.path, "--input", tmp_path / "x.npy", f"--input={tmp_path}/y.npy"]
    done = run(
        *command, "--expect", tmp_path / "right.npy", "--output-dir", tmp_path, "--repeat", 4
    )
    assert done.returncode == 0, done.stderr
    assert error(numpy.load(tmp_path / "output_0.npy"), expected) < 1e-5
    assert run(*command, "--expect", tmp_path / "wrong.npy").returncode == 1
    assert run(*command, "--repeat", "x").returncode == 2
