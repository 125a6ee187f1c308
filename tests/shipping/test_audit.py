"""Each rule of the audit, shown failing on a wheel of really compiled libraries."""

import shutil
import subprocess
import sys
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


def wheel(*files, tag="linux_x86_64", project="executorch_aoti"):
    path = files[0].with_name(f"{project}-1-py3-none-{tag}.whl")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("executorch_aoti/__init__.py", "")
        for file in files:
            archive.write(file, f"{project}/lib/{file.name}")
    return path


def faults(path, architectures=(), **options):
    with pytest.raises(StepError, match="fails its audit") as caught:
        audit_wheel(path, architectures, **options)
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


def test_what_is_allowed_by_name(library, capsys):
    names = ("libc10.so", "libtorch_cpu.so", "libcublas.so.13")
    needed = [library("namespace at { int ones() { return 1; } }", name=name) for name in names]
    code = "namespace at { int ones(); }\nint anything() { return at::ones(); }"
    path = wheel(library(code, "-Wl,--no-as-needed", *needed), project="mine")
    assert faults(path, allowed=["libtorch", "libcublasLt"]) == [
        "libaoti.so needs libcublas.so.13, which is not on the allow-list"
    ]
    for cublas in ("libcublas", "libcublas.so.13", "libcu*"):
        assert cli.main(["audit", str(path), "--allow", "libtorch", "--allow", cublas]) == 0


@pytest.mark.parametrize(
    ("name", "home"),
    [
        ("libown.so", "mine/lib"),
        ("libexecutorch.so", "executorch/lib"),
        ("libaoti_host_backend.so", "executorch_aoti/lib"),
        ("libcudart.so.13", "executorch_aoti/lib"),
    ],
)
def test_a_library_that_the_run_path_does_not_reach(library, name, home):
    callee = library(CALLEE, name=name)

    def with_run_path(folder):
        caller = library(CALLER, callee, f"-Wl,-rpath,$ORIGIN/{folder}")
        return wheel(caller, *[callee] * (name == "libown.so"), project="mine")

    assert faults(with_run_path(f"../{home}")) == [
        f"libaoti.so needs {name}, and its run path does not reach {home}"
    ]
    assert "binaries" in audit_wheel(with_run_path(f"../../{home}"), [])


def test_only_an_rpath_serves_the_libraries_further_down(library):
    low = library(CALLEE, name="liblow.so")
    middle = library(CALLER, low, name="libmiddle.so")

    def made_with(tag):
        top = library("", f"-Wl,--no-as-needed,--{tag}-new-dtags,-rpath,$ORIGIN", middle)
        return wheel(top, middle, low, project="mine")

    assert audit_wheel(made_with("disable"), []).startswith("3 binaries")
    assert "libmiddle.so needs liblow.so, and its run" in faults(made_with("enable"))[0]


def test_a_symbol_that_nothing_defines(library):
    code = f'extern "C" int PyErr_Occurred();\nint f() {{ return PyErr_Occurred(); }}\n{CALLER}'
    assert faults(wheel(library(code), project="mine")) == [
        "libaoti.so imports what none of its libraries has: executorch_aoti_used"
    ]


def test_a_symbol_that_the_environments_executorch_lacks(library, capsys):
    other_release = library(CALLEE, name="libexecutorch.so")
    caller = library(CALLER, other_release, "-Wl,-rpath,$ORIGIN/../../executorch/lib")
    command = ["audit", str(wheel(caller, project="mine"))]
    assert cli.main(command) == 0
    assert "symbols not looked up for libaoti.so" in capsys.readouterr().out
    assert cli.main([*command, "--against", sys.prefix]) == 1
    assert "none of its libraries has: executorch_aoti_used" in capsys.readouterr().err


def test_the_installed_delegate_passes_against_its_environment(package, tmp_path):
    path = tmp_path / "executorch_aoti-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file in (*package.glob("*.so"), *package.glob("lib/*.so*"), *package.glob("bin/*")):
            archive.write(file, file.relative_to(package.parent))
    assert cli.main(["audit", str(path), "--against", sys.prefix]) == 0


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


@pytest.mark.parametrize(
    ("tag", "version", "limit"),
    [
        ("manylinux_2_28_x86_64", "GLIBCXX_3.4.26", "3.4.24"),
        ("manylinux_2_30_x86_64", "CXXABI_1.3.12", "1.3.11"),
        ("manylinux_2_34_x86_64.manylinux2014_x86_64", "GLIBCXX_3.4.20", "3.4.19"),
        ("manylinux_2_34_x86_64", "GCC_12.0.0", "7.0.0"),
    ],
)
def test_a_cxx_runtime_newer_than_the_tag_promises(library, tmp_path, tag, version, limit):
    (tmp_path / "versions").write_text(f"{version} {{ global: *; }};")
    script = f"-Wl,--version-script={tmp_path}/versions"
    name = "libgcc_s.so.1" if version.startswith("GCC") else "libstdc++.so.6"
    newer = library(CALLEE, "-nostdlib", script, name=name)
    assert faults(wheel(library(CALLER, "-nostdlib", newer), tag=tag))[-1] == (
        f"libaoti.so needs {version.replace('_', ' ')}, and only {limit} is there"
    )


def test_no_gpu_code_at_all(library):
    assert faults(wheel(library(GOOD)), ["90"]) == ["no library has GPU code"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs a CUDA toolkit")
def test_a_missing_architecture(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void kernel() {}")
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden", "k.cu"]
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
