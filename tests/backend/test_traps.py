"""A program matches eager, or says by name that it cannot."""

import contextlib
import os

import executorch_aoti
import pytest
import torch
from executorch_aoti import InputError

from tests.backend.checks import CALLS, error, run_python
from tests.differential import programs, samples
from tests.differential.verdicts import MATCHED, REFUSED, difference

pytestmark = pytest.mark.filterwarnings("ignore")

GOOD_INDICES = torch.tensor([9, 2, 4, -5, -1, 0, 3])


def test_buffers_that_are_stored_returned_viewed_and_shifted(device, traps):
    module, eager = traps.load(), {name: model for name, (model, _) in traps.model.items()}
    for name in ["recall", "store", "recall", "store", "store", "recall", "recall"]:
        inputs = (torch.randn(3),) if name == "store" else ()
        outputs = [each for each in module.method(name)(*inputs) if each is not None]
        assert difference(outputs, eager[name](*inputs) or ()) is None


@pytest.mark.gpu
@pytest.mark.parametrize("resets", [False, True])
def test_calls_take_effect_in_order_whatever_the_stream(traps, resets):
    module = traps.load()
    store, recall = module.method("store"), module.method("recall")
    for step in range(2, 42):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(5_000_000)  # The write cannot have happened when the call returns.
            store(torch.full((3,), float(step), device="cuda"))
        if resets:
            module.reset()
        assert recall()[0].tolist() == [1 if resets else step] * 3


def test_nested_inputs_complex_numbers_experts_training_and_boxes(device, traps):
    run, (model, _) = traps.load().method("assorted"), traps.model["assorted"]
    for _ in range(CALLS):
        given = model.example() | {"b": torch.randn(3, 4)}
        with torch.no_grad():
            assert difference(run(*given.values()), model(given)) is None


def test_exactly_the_sizes_that_take_the_traced_branch_are_accepted(traps):
    run, (model, _) = traps.load().method("sizes"), traps.model["sizes"]
    for n in range(1, 65):
        inputs = torch.rand(n).round(), torch.ones(2, 4)
        refusal = pytest.raises(InputError, match="compiled only for")
        with contextlib.nullcontext() if model.suits(n) else refusal:
            assert difference(run(*inputs), model(*inputs)) is None


def test_a_size_of_one_is_refused_where_it_would_be_squeezed(traps):
    with pytest.raises(InputError, match=r"input1.shape\[0\] != 1"):
        traps.load().method("sizes")(torch.ones(30), torch.ones(1, 4))


@pytest.mark.parametrize(
    ("which", "value"), [(0, 10), (0, -1), (1, 3), (2, 5), (3, -6), (4, 2**40), (5, -1), (6, 5)]
)
def test_a_bad_index_is_an_error_and_the_module_goes_on(device, traps, which, value):
    run, (model, _) = traps.load().method("indices"), traps.model["indices"]
    x, bad = torch.randn(5), GOOD_INDICES.clone()
    bad[which] = value
    for place in ["cpu", device] * CALLS:
        with pytest.raises(InputError, match=r"^an index for \w+ is -?\d+, but must be from"):
            run(x.to(place), bad.to(place))
        assert difference(run(x, GOOD_INDICES), model(x, GOOD_INDICES)) is None


def test_queued_calls_give_their_own_outputs_in_any_order(device, traps):
    run, (model, _) = traps.load().method("indices"), traps.model["indices"]
    inputs = [torch.randn(5) for _ in range(2 * CALLS)]
    calls = [run.queue(x.to(device), GOOD_INDICES.to(device)) for x in inputs]
    for x, call in reversed(list(zip(inputs, calls, strict=True))):
        assert difference(call.wait(), model(x, GOOD_INDICES)) is None


@pytest.mark.gpu
@pytest.mark.parametrize("first_to_look", ["wait", "call", "reset"])
def test_a_queued_call_with_a_bad_index_never_gives_outputs(traps, first_to_look):
    module, (model, _) = traps.load(), traps.model["indices"]
    run, x, good = module.method("indices"), torch.randn(5).cuda(), GOOD_INDICES.cuda()
    for _ in range(CALLS):
        earlier = run.queue(x, good)
        earlier.wait()
        faulty, later = run.queue(x, good + 99), run.queue(x, good)
        if first_to_look == "reset":
            module.reset()
        elif first_to_look == "call":
            with pytest.raises(InputError, match="in a queued call, an index"):
                run(x, good)
        for call in (later, faulty, faulty):
            with pytest.raises(InputError, match="in a queued call, an index"):
                call.wait()
        for outputs in (earlier.wait(), run.queue(x, good).wait(), run(x, good)):
            expected = model(x.cpu(), GOOD_INDICES)
            assert difference(outputs, expected) is None


def test_integers_divide_at_every_length(device, traps):
    run, (model, _) = traps.load().method("divisions"), traps.model["divisions"]
    for length in (2, 7, 16, 21, 64):
        a, b = torch.randint(-50, 50, (length,)), torch.randint(-5, 5, (length,)) * 2 + 1
        assert difference(run(a, b), model(a, b)) is None


def test_no_division_ends_the_process(traps):
    run, lowest, ones = traps.load().method("divisions"), -(2**63), torch.ones(6, dtype=torch.long)
    remainder, _, truncated, *_ = run(ones * lowest, -ones)
    assert (remainder.tolist(), truncated.tolist()) == ([0] * 6, [lowest] * 6)
    for a, b in [(ones, torch.arange(6)), (ones[:5], ones[:5])]:
        with pytest.raises(InputError, match="divides an integer by zero"):
            run(a, b)


def test_a_seed_makes_random_numbers_repeatable(device, awkward):
    module = awkward.load()

    def draws(seed):
        module.seed(seed)
        return [module.method("noise")(torch.zeros(512))[0].tolist() for _ in range(CALLS)]

    assert draws(1) == draws(1) != draws(2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_draw_their_own_numbers(awkward):
    script = """
        import os, sys, numpy, executorch_aoti
        noise, zeros = executorch_aoti.load(sys.argv[1]).method("noise"), numpy.zeros(512, "f4")
        noise(zeros)
        for _ in range(3):
            if not os.fork():
                print(noise(zeros)[0][:2], flush=True)
                os._exit(0)
            os.wait()
    """
    assert len(set(run_python(script, awkward.path).stdout.splitlines())) == 3


@pytest.mark.slow
def test_two_threads_export_at_once(tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    def check(width):
        model, x = torch.nn.Linear(width, 3), torch.randn(2, width)
        path = executorch_aoti.export(model, (x,), tmp_path / str(width), device="cpu")
        return error(executorch_aoti.load(path)(x)[0], model(x))

    with ThreadPoolExecutor(2) as pool:
        assert max(pool.map(check, (4, 5))) < 1e-5


@pytest.mark.gpu
def test_the_number_of_a_gpu_is_kept(tmp_path):
    model, x, last = torch.nn.Tanh(), torch.randn(3), torch.cuda.device_count() - 1
    with pytest.raises(InputError, match="there is no cuda"):
        executorch_aoti.export(model, (x,), tmp_path, device=f"cuda:{last + 1}")
    path = executorch_aoti.export(model, (x,), tmp_path, device=f"cuda:{last}")
    assert f"cuda:{last}".encode() in path.read_bytes()
    module = executorch_aoti.load(path)
    assert module.device == f"cuda:{last}" and error(module(x)[0], x.tanh()) < 1e-6


def test_a_slice_of_the_generated_programs(device, generated):
    wrong, taken = generated.model.compare(generated.load(), generated.model.accepted())
    assert wrong == {} and taken > programs.CALLS / 2


def test_operators_that_real_models_need_on_torchs_own_samples(device, sampled):
    found = samples.compared(sampled.load(), sampled.model)
    assert len(found) > 15
    assert {each.name: verdict for each, verdict in found.items() if verdict[0] != MATCHED} == {}


def test_the_differential_test_sees_a_wrong_answer(generated):
    """Eager then starts from other values than the program."""
    other = programs.Batch(generated.model.seed, len(generated.model.sources))
    other.seed += len(programs.QUESTIONS)
    assert other.compare(generated.load(), other.accepted())[0]
    assert all(verdict == REFUSED for verdict, _ in other.refusals().values())
