"""The Windows platform layer, compiled by MinGW and run under Wine. `nox -s wine` sets that up."""

import os
import random
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from buildkit.base.errors import StepError
from buildkit.binaries.binary import read_binary
from buildkit.building.audit import audit_wheel
from tests.wine import MINGW

pytestmark = pytest.mark.wine

HERE = Path(__file__).parent / "windows"
ROOT = Path(__file__).parents[2]


def compile_to(output, *arguments, code=None):
    output.parent.mkdir(parents=True, exist_ok=True)
    source = [] if code is None else ["-xc++", "-", "-xnone"]
    command = [f"{MINGW}-g++", "-std=c++20", "-static", "-s", "-o", output, *source, *arguments]
    subprocess.run(command, input=code, text=True, check=True)
    return output


def answering(number, name="run"):
    return f'extern "C" __declspec(dllexport) int {name}() {{ return {number}; }}'


@pytest.fixture(scope="module")
def python():
    return Path(os.environ["BUILDKIT_WINE_PYTHON"])


@pytest.fixture(scope="module")
def packages():
    """Unpacked Windows wheels of all that the build needs."""
    return Path(os.environ["BUILDKIT_WINE_PACKAGES"])


@pytest.fixture(scope="module")
def site(tmp_path_factory, packages):
    """A site-packages with the driver where the package keeps its DLLs."""
    folder = tmp_path_factory.mktemp("site é")
    sources = [HERE / "driver.cpp", *ROOT.glob("backends/common/*_windows.cpp")]
    options = ["-Wall", "-Wextra", "-Werror", "-DNOMINMAX", "-DWIN32_LEAN_AND_MEAN"]
    options += [f"-I{ROOT}/backends", f"-isystem{packages}/executorch/include"]
    subprocess.run([f"{MINGW}-g++", "-std=c++20", "-c", *options, *sources], cwd=folder, check=True)
    compile_to(folder / "executorch_aoti/bin/driver.exe", *folder.glob("*.o"))
    compile_to(folder / "executorch_aoti/driver.pyd", "-shared", *folder.glob("*.o"))
    return folder


@pytest.fixture(scope="module")
def import_library(tmp_path_factory):
    """Made as docs/windows.md says, from the definitions that the build writes."""
    folder = tmp_path_factory.mktemp("import")
    script = ROOT / "backends/package/shim_definitions.cmake"
    subprocess.run(["cmake", "-P", script], cwd=folder, check=True)
    command = [f"{MINGW}-dlltool", "-d", "aoti_cuda_shims.def", "-l", "aoti_cuda_shims.lib"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "aoti_cuda_shims.lib"


@pytest.fixture(scope="module")
def model(import_library):
    folder = import_library.parent
    link = ["-shared", HERE / "model.cpp", f"-L{folder}", "-laoti_cuda_shims"]
    return compile_to(folder / "model.dll", *link)


@pytest.fixture
def temporary(tmp_path):
    (tmp_path / "temp 测试").mkdir()
    return tmp_path / "temp 测试"


@pytest.fixture
def wine(tmp_path, temporary):
    def run(*command, **env):
        # Wine takes TMP from its registry, so only a Windows program can set it.
        script = "import os, subprocess, sys; os.environ['TMP'] = sys.argv[1]; "
        script += "sys.exit(subprocess.call(sys.argv[2:]))"
        launcher = [os.environ["BUILDKIT_WINE_PYTHON"], "-c", script, f"Z:{temporary}"]
        result = subprocess.run(
            ["wine", *launcher, *command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            cwd=tmp_path,
            env=os.environ | {"LC_ALL": "C.UTF-8"} | env,
            timeout=120,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.splitlines()

    return run


@pytest.fixture
def drive(site, wine):
    return lambda *steps, **env: wine(f"Z:{site}/executorch_aoti/bin/driver.exe", *steps, **env)


@pytest.fixture
def check_finds(site, wine, python):
    """Whether `buildkit check` and `bundle` find a DLL, as the loader must."""
    script = (
        "import pathlib, sys; sys.path[0] = sys.argv[1]; "
        "from buildkit.binaries import libraries; from buildkit.deploying import delegate; "
        "folders = delegate.Installation(pathlib.Path(sys.argv[2]), None).library_folders; "
        "print(bool(libraries.find_library(sys.argv[3], folders)))"
    )
    command = [f"Z:{python}", "-c", script, f"Z:{ROOT}", f"Z:{site}/executorch_aoti"]
    return lambda name, **env: wine(*command, name, **env) == ["True"]


def test_each_load_is_a_private_copy_and_leaves_no_file(drive, model, temporary):
    assert "aoti_cuda_shims.dll" in read_binary(memoryview(model.read_bytes())).needed
    assert drive("load", model, "load", model, "again", "0") == ["1064", "1064", "2064"]
    assert list(temporary.iterdir()) == []


def test_loads_leak_no_handles(drive, model, temporary):
    assert drive("leaks", model) == ["0"]
    assert list(temporary.iterdir()) == []


def test_a_rival_shim_library_is_not_used(drive, model, site):
    names = ["run", "aoti_torch_dtype_float32", "aoti_torch_dtype_int64"]
    rival = "".join(answering(9, name) for name in names)
    compile_to(site / "executorch/lib/aoti_cuda_shims.dll", "-shared", code=rival)
    assert drive("open", "aoti_cuda_shims.dll", "load", model) == ["9", "1064"]


def test_a_missing_shim_is_named(drive, import_library, tmp_path):
    code = 'extern "C" int aoti_torch_cuda_rand();' + answering("aoti_torch_cuda_rand()")
    (line,) = drive("load", compile_to(tmp_path / "m.dll", "-shared", import_library, code=code))
    assert line.endswith("this backend lacks: aoti_torch_cuda_rand")


def test_bad_images_are_errors_and_a_good_one_still_runs(drive, model, tmp_path, temporary):
    whole = model.read_bytes()
    cuts = random.Random(0).sample(range(len(whole) - 512), 30)
    images = [Path(shutil.which("sh")).read_bytes(), b"", b"MZ" * 500, *(whole[:n] for n in cuts)]
    steps = []
    for number, image in enumerate(images):
        (tmp_path / str(number)).write_bytes(image)
        steps += ["load", str(number)]
    linux, *damaged, good = drive(*steps, "load", model)
    assert "exported for Linux" in linux
    assert ["not a whole 64-bit Windows DLL" in line for line in damaged] == [True] * 32
    assert good == "1064"
    assert list(temporary.iterdir()) == []


def test_a_missing_dependency_is_an_error_and_leaves_no_file(drive, tmp_path, temporary):
    absent = compile_to(tmp_path / "absent.dll", "-shared", code=answering(1, "other"))
    code = 'extern "C" int other();' + answering("other()")
    (line,) = drive("load", compile_to(tmp_path / "m.dll", "-shared", absent, code=code))
    assert "the compiled model needs absent.dll" in line
    assert list(temporary.iterdir()) == []


def test_what_a_killed_process_left_is_removed_later(drive, model, temporary):
    drive("load", model, "die", "now")
    (left,) = temporary.iterdir()
    (temporary / "other.dll").touch()
    drive("load", model)
    assert left.exists()
    for file in temporary.iterdir():
        os.utime(file, (1e9, 1e9))
    drive("load", model)
    assert [file.name for file in temporary.iterdir()] == ["other.dll"]


@pytest.mark.parametrize(
    "folder",
    [
        "executorch_aoti/lib",
        "nvidia/cu13/bin/x86_64",
        "nvidia/cuda_runtime/bin",
        "nvidia/cudnn/bin",
        "torch/lib",
        "toolkit/bin",
    ],
)
def test_libraries_are_found_among_the_neighbours(drive, check_finds, site, folder):
    name = folder.replace("/", "_") + ".dll"
    compile_to(site / folder / name, "-shared", code=answering(7))
    steps = ["loaded", name, "open", name, "loaded", name]
    assert drive(*steps, CUDA_PATH=f"Z:{site}/toolkit") == ["0", "7", "1"]
    assert check_finds(name, CUDA_PATH=f"Z:{site}/toolkit")


def test_a_library_that_loads_its_parts_by_name_as_cudnn_does(drive, site):
    code = "#include <windows.h>\n" + answering(
        '!!LoadLibraryA("part_beside.dll") + !!LoadLibraryA("part_apart.dll")'
    )
    compile_to(site / "nvidia/cudnn/bin/whole.dll", "-shared", code=code)
    for part in ("cudnn/bin/part_beside.dll", "cublas/bin/part_apart.dll"):
        compile_to(site / "nvidia" / part, "-shared", code=answering(1))
    assert drive("open", "whole.dll", "preload", "whole.dll", "open", "whole.dll") == ["0", "", "2"]


def test_the_working_directory_and_path_are_not_searched(drive, check_finds, tmp_path):
    compile_to(tmp_path / "planted.dll", "-shared", code=answering(7))
    (line,) = drive("open", "planted.dll", WINEPATH=f"Z:{tmp_path}")
    assert line.startswith("failure: planted.dll: ")
    assert not check_finds("planted.dll", WINEPATH=f"Z:{tmp_path}")


def test_inside_python(drive, wine, python, site, model):
    script = (
        "import ctypes, sys; words = [b''] + [word.encode() for word in sys.argv[2:]]; "
        "ctypes.CDLL(sys.argv[1]).drive(len(words), (ctypes.c_char_p * len(words))(*words))"
    )
    driver = f"Z:{site}/executorch_aoti/driver.pyd"
    compile_to(site / "executorch/lib/neighbour.dll", "-shared", code=answering(7))
    steps = ["python", "?", "load", model, "open", "neighbour.dll"]
    assert wine(f"Z:{python}", "-c", script, driver, *steps) == ["1", "1064", "7"]
    assert drive("python", "?") == ["0"]


def test_the_audit_reads_dlls(tmp_path):
    torch = compile_to(tmp_path / "torch_cpu.dll", "-shared", code=answering(1, "other"))
    code = 'extern "C" int other();' + answering("other()") + answering(1, "aoti_torch_clone")
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as archive:
        archive.write(compile_to(tmp_path / "a.dll", "-shared", torch, code=code), "a.dll")
    with pytest.raises(StepError) as caught:
        audit_wheel(tmp_path / "a.whl", [])
    assert caught.value.details.splitlines() == [
        "a.dll needs torch_cpu.dll, which is not on the allow-list",
        "a.dll exports what is not its interface: run",
    ]


def test_the_audit_knows_msvcs_names(tmp_path):
    ours = ["??0Stream@cuda@executorch_aoti@@QEAA@XZ", "?check@cuda@executorch_aoti@@YAXH@Z"]
    stray = [
        "??$move@VStream@cuda@executorch_aoti@@@std@@YAXXZ",
        "??1python_error@nanobind@@UEAA@XZ",
    ]
    listing = "".join(f'"{name}" = run\n' for name in (*ours, *stray))
    (tmp_path / "a.def").write_text(f"EXPORTS\n{listing}")
    code = 'extern "C" void run() {}'
    library = compile_to(tmp_path / "a.dll", "-shared", tmp_path / "a.def", code=code)
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as archive:
        for name in ("executorch.dll", "scipy_openblas.dll", "executorch_own.dll"):
            archive.write(library, name)
    with pytest.raises(StepError) as caught:
        audit_wheel(tmp_path / "a.whl", [])
    (fault,) = caught.value.details.splitlines()
    assert fault.startswith("executorch_own.dll exports")
    assert [name for name in (*ours, *stray) if name in fault] == stray
