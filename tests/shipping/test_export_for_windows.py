"""What Linux can tell of a program for Windows. tests/installer/test_msvc.py runs one."""

import shutil
import subprocess
import sys

import pytest

from buildkit.programs.export import read_export
from tests.wine import MINGW

VERIFY = [sys.executable, "-m", "executorch_aoti._verify", "--platform", "windows"]
needs_mingw = pytest.mark.skipif(not shutil.which(f"{MINGW}-g++"), reason="needs MinGW")


def export(folder, model=None, **options):
    import executorch_aoti
    import torch

    model, options = model or torch.nn.Tanh(), {"device": "cpu", "platform": "windows"} | options
    return executorch_aoti.export(model, (torch.ones(3, 3),), folder, **options)


def refusal(folder, **options):
    import executorch_aoti

    with pytest.raises(executorch_aoti.Error) as caught:
        export(folder, **options)
    return str(caught.value)


def test_what_cannot_be_exported_is_refused_at_once(tmp_path, monkeypatch):
    assert '"linux" or "windows", not \'win32\'' in refusal(tmp_path, platform="win32")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install g++-mingw-w64-x86-64-posix" in refusal(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_sample_that_nobody_would_keep_is_refused():
    done = subprocess.run(VERIFY, capture_output=True, text=True)
    assert done.returncode == 2 and "need --keep" in done.stderr


@pytest.mark.slow
@needs_mingw
def test_the_dll_needs_only_the_system_and_linux_refuses_it(tmp_path, buildkit):
    subprocess.run([*VERIFY, "--keep", tmp_path], check=True)
    (model,) = read_export(tmp_path / "model.pte", None).models
    assert model.binary.platform == "windows-x86_64"
    assert set(model.binary.needed) == {"aoti_cuda_shims.dll", "kernel32.dll", "msvcrt.dll"}
    status, result = buildkit("verify", "--cpu", "--program", tmp_path)
    assert status == 1 and "exported for Windows" in result["error"]["message"]
    status, result = buildkit("check", tmp_path / "model.pte")
    assert status == 3 and "compiled for windows-x86_64" in result["error"]["message"]


@pytest.mark.slow
@needs_mingw
def test_a_missing_operator_is_named_and_linux_exports_go_on(tmp_path):
    import executorch_aoti
    import torch

    class Cholesky(torch.nn.Module):
        def forward(self, x):
            return torch.cholesky_inverse(x)

    assert "does not have: cholesky_inverse" in refusal(tmp_path, model=Cholesky())
    (result,) = executorch_aoti.load(export(tmp_path, platform="linux"))(torch.ones(3, 3))
    torch.testing.assert_close(result, torch.ones(3, 3).tanh())
