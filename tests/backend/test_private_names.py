"""Run these first on a new torch: they try each private name that the exporter relies on."""

import ast
import importlib
import pkgutil
import re
from pathlib import Path

import executorch_aoti
import pytest
import torch
from executorch_aoti import Error, _compat
from executorch_aoti._compat import cpp_builds, inductor
from executorch_aoti._compat.patching import Private
from executorch_aoti._export.compile.inductor import _options
from executorch_aoti._export.targets.settings import Settings

from tests.differential.shortcuts import export_short_of_compiling

NAMES_THIS_TORCH = re.escape(f"torch {torch.__version__}")


PACKAGE = Path(executorch_aoti.__file__).parent
PRIVATE = sorted(
    {
        value.path
        for module in pkgutil.iter_modules(_compat.__path__, f"{_compat.__name__}.")
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, Private)
    }
)


@pytest.mark.parametrize("path", PRIVATE)
def test_each_name_is_there(path):
    if path.startswith("triton"):
        pytest.importorskip("triton")
    Private(path).get()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_inductor_has_our_options(device):
    assert _options(Settings(device, autotune=device == "cuda"))["aot_inductor.package"]


def test_an_export_goes_through_each_replacement():
    """Export fails unless each was called."""
    (source,) = export_short_of_compiling("cpu", model=torch.nn.GELU(), inputs=(torch.ones(3),))
    assert "cpp_fused" in source


def test_no_flag_names_this_processor():
    from torch._inductor import cpp_builder

    with cpp_builds.compiling_to_travel([]):
        flags = cpp_builder.CppTorchDeviceOptions(device_type="cpu", aot_mode=True).get_cflags()
    assert "O3" in flags and not [flag for flag in flags if "native" in flag]


def test_the_replacements_for_windows_take_hold():
    from torch._inductor import cpp_builder

    with cpp_builds.compiling_for_windows("other-g++", ["-added"]):
        assert "-added" in cpp_builder.CppOptions().get_passthrough_args()
        assert cpp_builder.MINGW_GXX == "other-g++"


def test_a_name_that_has_moved_is_refused(monkeypatch):
    monkeypatch.delattr("torch._inductor.compile_fx.select_decomp_table")
    message = f"{NAMES_THIS_TORCH}: it has no .*select_decomp_table"
    with pytest.raises(Error, match=message), inductor.decompositions(dict):
        pass


def test_a_replacement_that_torch_passes_by_is_refused():
    message = f"{NAMES_THIS_TORCH}: it no longer calls"
    with pytest.raises(Error, match=message), inductor.decompositions(dict):
        pass


def test_an_option_that_has_gone_is_refused():
    with pytest.raises(Error, match=f"{NAMES_THIS_TORCH}: Inductor has no option gone"):
        inductor.options({"gone": True})


@pytest.mark.parametrize("name", ["Scheduler.can_fuse", "propagate_sympy", "get_cpp_options"])
def test_a_safety_patch_that_torch_passes_by_is_refused(name, monkeypatch):
    replaced = Private.replaced

    def in_vain(self, value):
        return replaced(self, self.get() if self.path.endswith(name) else value)

    class Fusing(torch.nn.Module):
        def forward(self, x):
            return (x + torch.arange(64)).softmax(-1), x.sin(), x.cos()

    monkeypatch.setattr(Private, "replaced", in_vain)
    with pytest.raises(Error, match=f"no longer calls .*{name}"):
        export_short_of_compiling("cpu", model=Fusing(), inputs=(torch.ones(3, 64),))


@pytest.mark.parametrize("version", ["2.10.0", "2.16.0.dev20270101+cu134", "2.1.5", "3.0.0"])
def test_an_untested_torch_is_refused(version, monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "__version__", version)
    message = re.escape(f"not tested with torch {version}, only with 2.11")
    with pytest.raises(Error, match=message):
        executorch_aoti.export(torch.nn.GELU(), (torch.ones(3),), tmp_path, device="cpu")
    with pytest.raises(Error, match=message):
        executorch_aoti.HostPartitioner()


def private_uses(source, ours=frozenset()):
    """ATen's operators, such as aten._to_copy, are what graphs are made of, and do not count."""

    def is_private(name):
        return name.startswith("_") and not name.endswith("__")

    for node in ast.walk(ast.parse(source)):
        paths, attribute = [], ""
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f"{getattr(node, 'module', '')}.{each.name}".strip(".") for each in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            paths = re.findall(r"^[\w.:]+$", node.value)
        elif isinstance(node, ast.Attribute):
            paths = re.findall(r"^(?!.*\baten\.)[\w.]+$", ast.unparse(node))
            attribute = "" if ast.unparse(node.value).endswith("aten") else node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("attr", "object")):
            attribute = str(getattr(node.args[1], "value", "")) if node.args[1:] else ""
        if is_private(attribute) and attribute not in ours:
            yield attribute
        for path in paths:
            package, *parts = re.split("[.:]", path)
            if package in ("torch", "triton", "executorch") and any(map(is_private, parts)):
                yield path


def defined_names(source):
    """The methods and attributes of its classes."""
    for kind in (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.ClassDef)):
        for node in ast.walk(kind):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield node.name
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                yield ast.unparse(node).removeprefix("self.")


@pytest.mark.parametrize(
    "line",
    [
        "import torch._inductor",
        "from torch.utils import _pytree",
        "from triton._C import libtriton",
        "torch._check(x)",
        "tensor._version",
        "getattr(node.target, '_schema', None)",
        "sys.modules.get('torch.utils._pytree')",
    ],
)
def test_a_private_name_is_seen(line):
    assert list(private_uses(line))


def test_no_private_name_is_used_outside_compat():
    sources = {path: path.read_text() for path in PACKAGE.rglob("*.py")}
    ours = {name for source in sources.values() for name in defined_names(source)}
    ours |= {"_asdict", "_fields", "_make", "_replace"}  # A named tuple's.
    ours |= {"_exit"}  # The standard library documents it.
    ours |= {"_experts_implementation", "_attn_implementation", "_commit_hash"}  # transformers'.
    ours |= {"_apply_gate", "_apply_post_expert_norm", "_get_feat_extract_output_lengths"}
    found = {
        str(path.relative_to(PACKAGE)): uses
        for path, source in sources.items()
        if path.parent.name != "_compat" and (uses := set(private_uses(source, ours)))
    }
    assert not found
