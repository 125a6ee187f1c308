"""Each rule of the audit, shown failing on a wheel of really compiled libraries."""

import shutil
import subprocess
import zipfile

import pytest

from buildkit import cli
from buildkit.base.errors import StepError
from buildkit.building.audit import audit_wheel

GOOD = 'extern "C" int executorch_aoti_anchor() { return 0; }'
CALLER = 'extern "C" int executorch_aoti_used();\n' + GOOD.replace("0", "executorch_aoti_used()")
CALLEE = 'extern "C" int executorch_aoti_used() { return 0; }'


@pytest.fixture
def library(tmp_path):
    def compile_library(code, *options, name="libaoti.so"):
        command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-xnone", f"-Wl,-soname,{name}"]
        subprocess.run(
            [*command, "-o", tmp_path / name, *options], input=code, text=True, check=True
        )
        return tmp_path / name

    return compile_library


def wheel(*files, tag="linux_x86_64"):
    path = files[0].with_name(f"executorch_aoti-1-py3-none-{tag}.whl")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("executorch_aoti/__init__.py", "")
        for file in files:
            archive.write(file, f"executorch_aoti/lib/{file.name}")
    return path


def faults(path, architectures=()):
    with pytest.raises(StepError, match="fails its audit") as caught:
        audit_wheel(path, architectures)
    return caught.value.details.splitlines()


def test_a_good_wheel_passes(library, capsys):
    callee = library(CALLEE, name="libown.so")
    code = (
        "#include <vector>\nnamespace executorch_aoti { void f(std::vector<int>& v) { v = {1}; } }"
    )
    path = wheel(library(f"{code}\n{CALLER}", callee, "-Wl,-rpath,$ORIGIN:$ORIGIN/../x"), callee)
    assert cli.main(["audit", str(path)]) == 0
    assert "passes: 2 binaries; GLIBC 2." in capsys.readouterr().out


@pytest.mark.parametrize(
    "name", ["libmkl_rt.so.2", "libexecutorch_backend_cuda.so", "libcuda.so.1"]
)
def test_a_library_off_the_allow_list(library, name):
    path = wheel(library(CALLER, library(CALLEE, name=name)))
    assert faults(path) == [f"libaoti.so needs {name}, which is not on the allow-list"]


@pytest.mark.parametrize("name", ["libtorch_cpu.so", "libc10.so"])
def test_libtorch_even_when_it_is_carried(library, name):
    torch = library(CALLEE, name=name)
    assert f"needs {name}" in faults(wheel(library(CALLER, torch), torch))[0]


@pytest.mark.parametrize(
    ("declaration", "call"),
    [
        ("namespace at { int ones(); }", "at::ones()"),
        ('extern "C" int aoti_torch_f();', "aoti_torch_f()"),
    ],
)
def test_a_libtorch_symbol_with_no_library_named(library, declaration, call):
    (fault,) = faults(wheel(library(declaration + GOOD.replace("0", call))))
    assert "imports from libtorch" in fault


@pytest.mark.parametrize("tag", ["--enable-new-dtags", "--disable-new-dtags"])
@pytest.mark.parametrize("path", ["/home/me/lib", "lib", "$ORIGINAL"])
def test_a_run_path_that_does_not_move(library, tag, path):
    (fault,) = faults(wheel(library(GOOD, f"-Wl,{tag},-rpath,$ORIGIN:{path}")))
    assert f"has the run path {path!r}" in fault


@pytest.mark.parametrize("code", ['extern "C" void aoti_torch_clone() {}', "void helper() {}"])
def test_a_stray_export(library, code):
    (fault,) = faults(wheel(library(GOOD + code)))
    assert "exports what is not its interface" in fault


@pytest.mark.parametrize(
    ("name", "version"), [("libc.so.6", "GLIBC_2.99"), ("libstdc++.so.6", "GLIBCXX_3.4.99")]
)
def test_a_runtime_newer_than_this_machine_has(library, tmp_path, name, version):
    (tmp_path / "versions").write_text(f"{version} {{ global: *; }};")
    future = library(CALLEE, "-nostdlib", f"-Wl,--version-script={tmp_path}/versions", name=name)
    (fault,) = faults(wheel(library(CALLER, "-nostdlib", future)))
    assert f"needs {version.replace('_', ' ')}, and only" in fault


def test_a_glibc_newer_than_the_tag_promises(library):
    code = "#include <unistd.h>\n" + GOOD.replace("0", "getentropy(nullptr, 0)")
    assert faults(wheel(library(code), tag="manylinux_2_17_x86_64")) == [
        "libaoti.so needs GLIBC 2.25, and only 2.17 is there"
    ]


def test_no_gpu_code_at_all(library):
    assert faults(wheel(library(GOOD)), ["90"]) == ["no library has GPU code"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs a CUDA toolkit")
def test_a_missing_architecture(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void kernel() {}")
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden", "-cudart=shared", "k.cu"]
    code = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=compute_90"]
    subprocess.run([*command, *code, "-o", "libk.so"], cwd=tmp_path, check=True)
    path = wheel(tmp_path / "libk.so")
    assert audit_wheel(path, ["80", "80-real", "90-virtual"]).endswith("sm_80, PTX 90")
    assert faults(path, ["80", "90"]) == [
        "libk.so has no code for architecture 90, only for sm_80, PTX 90"
    ]


def test_every_fault_is_listed(library):
    assert len(faults(wheel(library("void f() {}", "-Wl,-rpath,/a")), ["90"])) == 3


def test_a_wheel_with_nothing_compiled(tmp_path):
    (tmp_path / "notes").write_text("text")
    assert faults(wheel(tmp_path / "notes")) == ["it has no binary"]


def test_a_damaged_wheel(library):
    file = library(GOOD)
    file.write_bytes(file.read_bytes()[:200])
    for path in (wheel(file), file):
        with pytest.raises(StepError, match="cannot be audited"):
            audit_wheel(path, [])
