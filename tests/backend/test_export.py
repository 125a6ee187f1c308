import re
import sys
from pathlib import Path

import executorch_aoti
import pytest
import torch
from executorch_aoti import Error, InputError, _build

from tests.backend.checks import run

MODEL, X = torch.nn.Linear(4, 4), torch.ones(4)

# What the code generator can also emit, and why no program of ours or of the stock exporter has it.
NOT_NEEDED = re.compile(
    r"_mps|xpu|sycl"  # Other devices.
    r"|proxy_executor|call_dispatcher|ivalue|c10_value"  # Calls into libtorch, refused at export.
    r"|check_inf_and_nan"  # A debugging option.
    r"|_mm_plus_mm_out|^aoti_torch_addmm_out"  # Named only in comments and for libtorch.
    r"|complex(64|128)$|_$|^aoti_torch_dtype$"  # Complex scalars; the stems of generated names.
)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((MODEL, X, "out"), {}, r"must be a tuple, as in \(x,\)"),
        ((torch.sin, (X,), "out"), {}, "not a torch.nn.Module"),
        ((torch.export.export(MODEL, (X,)), (X,), "out"), {}, "has its own inputs"),
        ((MODEL, (X,)), {}, "needs a folder"),
        (({}, "out"), {}, "no method"),
        (({"a": MODEL}, "out"), {}, "must be a pair"),
        (({"a": (MODEL, (X,))}, "out"), {"dynamic_shapes": {"b": None}}, "by method name: a"),
        ((MODEL, (X,), "out"), {"device": "mps"}, "device must be"),
        ((MODEL, (X,), "out"), {"architectures": ["hopper"]}, "no GPU architecture"),
    ],
)
def test_wrong_arguments(arguments, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        executorch_aoti.export(*arguments, **options)
    assert not list(tmp_path.iterdir())


def test_operators_without_a_shim_fail_by_name_and_keep_the_old_files(tmp_path):
    class Unsupported(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.qr(x).R, torch.linalg.eigvalsh(x)

    (tmp_path / "model.pte").write_text("earlier")
    with pytest.raises(Error, match=r"does not have: .*eigh.*qr"):
        executorch_aoti.export(Unsupported(), (torch.eye(4),), tmp_path, device="cpu")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


class Positive(torch.nn.Module):
    def forward(self, x):
        return x[x > 0]


def test_a_mask_selects_anew_on_every_call(device, tmp_path):
    module = executorch_aoti.load(executorch_aoti.export(Positive(), (X,), tmp_path, device=device))
    for x in torch.tensor([[1.0, 2, 3, 4], [-1, 2, 0, 4], [0, 0, 0, 0], [5, 6, 7, -8]]):
        assert module(x)[0].tolist() == x[x > 0].tolist()


def test_training_mode_and_a_changed_input_are_warned_of(tmp_path, capfd):
    model = torch.nn.Sequential(torch.nn.ReLU(inplace=True), torch.nn.Dropout())
    with pytest.warns(UserWarning) as caught:
        path = executorch_aoti.export(model, (X,), tmp_path, device="cpu")
    ours = [str(each.message) for each in caught if each.filename == __file__]
    assert len(ours) == 2 and "model.eval()" in ours[0] and "in place" in ours[1]
    given = -X
    changed, _ = executorch_aoti.load(path)(given)
    assert changed.tolist() == [0] * 4 and given.tolist() == [-1] * 4
    assert "not found" not in capfd.readouterr().err  # The write-back is a host operator.


class Windows(torch.nn.Module):
    def forward(self, x, y, image):
        whole = x[: x.shape[0] // y.shape[0]]
        return whole * 2, *torch.nn.functional.adaptive_max_pool2d(image, 3, return_indices=True)


@pytest.mark.slow
def test_a_quotient_of_sizes_stays_free_and_a_size_that_compiling_fixes_is_warned_of(tmp_path):
    model, image, free = Windows(), torch.randn(1, 7, 8), torch.export.Dim.DYNAMIC(max=64)
    inputs, shapes = (torch.ones(30), torch.ones(4), image), ({0: free}, {0: free}, {1: free})
    with pytest.warns(UserWarning, match=r"fixed input2.shape\[1\] at 7"):
        path = executorch_aoti.export(model, inputs, tmp_path, device="cpu", dynamic_shapes=shapes)
    module, inputs = executorch_aoti.load(path), (torch.randn(64), torch.ones(2), image)
    torch.testing.assert_close(module(*inputs), model(*inputs))
    with pytest.raises(InputError, match="7"):
        module(*inputs[:2], torch.ones(1, 9, 8))


@pytest.mark.slow
def test_a_temporary_folder_with_a_space_and_a_quote(device, tmp_path, monkeypatch):
    folder = tmp_path / "it's mine"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    done = run(sys.executable, "-m", "executorch_aoti._verify", "--device", device)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_shims_cover_the_installed_torchs_headers_and_code_generator():
    root = Path(torch.__file__).parent
    generators = ("cpp_wrapper_cpu.py", "cpp_wrapper_gpu.py", "cuda/device_op_overrides.py")
    sources = [
        *root.glob("include/torch/csrc/inductor/aoti_runtime/*.h"),
        *root.glob("_inductor/codegen/aoti_runtime/*.cpp"),
        *(root / "_inductor/codegen" / name for name in generators),
    ]
    named = {name for path in sources for name in re.findall(r"aoti_torch_\w+", path.read_text())}
    backends = Path(__file__).parents[2] / "backends"
    ours = {
        name
        for path in backends.rglob("*.inc")
        for name in re.findall(r"\((\w+)\)", path.read_text())
    }
    assert len(named) > 30 and set(_build.INFO["shims"]["cpu"]) <= ours
    assert {name for name in named - ours if not NOT_NEEDED.search(name)} == set()
