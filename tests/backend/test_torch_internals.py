"""Run these first on a new torch: they try each private name that the exporter relies on."""

import re
from pathlib import Path

import pytest
import torch
from executorch_aoti import Error
from executorch_aoti._export import inductor, torch_internals
from executorch_aoti._export.settings import Settings

from tests.differential.shortcuts import export_short_of_compiling

NAMES_THIS_TORCH = re.escape(f"torch {torch.__version__}")


@pytest.mark.parametrize("name", torch_internals.NAMES)
def test_each_name_is_there(name):
    if torch_internals.NAMES[name].startswith("triton"):
        pytest.importorskip("triton")
    torch_internals.find(name)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_inductor_has_our_options(device):
    assert inductor._options(Settings(device, autotune=device == "cuda"))["aot_inductor.package"]


def test_an_export_goes_through_each_replacement():
    """Export fails unless each was called."""
    (source,) = export_short_of_compiling("cpu", model=torch.nn.GELU(), inputs=(torch.ones(3),))
    assert "cpp_fused" in source


def test_no_flag_names_this_processor():
    from torch._inductor import cpp_builder

    with torch_internals.compiling_for_any_processor():
        flags = cpp_builder.CppTorchDeviceOptions(device_type="cpu", aot_mode=True).get_cflags()
    assert "O3" in flags and not [flag for flag in flags if "native" in flag]


def test_the_replacements_for_windows_take_hold():
    from torch._inductor import cpp_builder

    with torch_internals.compiling_for_windows("other-g++", ["-added"]):
        assert "-added" in cpp_builder.CppOptions().get_passthrough_args()
        assert cpp_builder.MINGW_GXX == "other-g++"


def test_a_name_that_has_moved_is_refused(monkeypatch):
    monkeypatch.delattr("torch._inductor.compile_fx.select_decomp_table")
    message = f"{NAMES_THIS_TORCH}: it has no .*select_decomp_table"
    with pytest.raises(Error, match=message), torch_internals.decompositions({}):
        pass


def test_a_replacement_that_torch_passes_by_is_refused():
    message = f"{NAMES_THIS_TORCH}: it no longer calls"
    with pytest.raises(Error, match=message), torch_internals.decompositions({}):
        pass


def test_an_option_that_has_gone_is_refused():
    with pytest.raises(Error, match=f"{NAMES_THIS_TORCH}: Inductor has no option gone"):
        torch_internals.options({"gone": True})


def test_no_other_module_replaces_a_name_of_torchs():
    sources = Path(torch_internals.__file__).parent.rglob("*.py")
    patching = {
        (path.name, owner)
        for path in sources
        for owner in re.findall(r"(?:patch\.object|setattr)\(\s*(\w+)", path.read_text())
    }
    assert patching == {("torch_internals.py", "pkgutil"), ("toolchain.py", "tempfile")}
