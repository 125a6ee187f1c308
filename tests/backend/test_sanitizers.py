import concurrent.futures
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy
import pytest
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch_aoti import _build

from tests.backend.checks import RUNNER, run

BACKENDS = Path(__file__).parents[2] / "backends"
NATIVE = Path(__file__).parent / "native"


def package(name):
    return Path(next(iter(find_spec(name).submodule_search_locations)))


def compile_with(sanitizers, sources, folder, *options):
    sdk = package("executorch")
    includes = [BACKENDS, package("torch") / "include", sdk / "include"]
    flags = [os.environ.get("CXX", "g++"), "-std=c++20", "-g1", f"-fsanitize={sanitizers}"]
    flags += ["-fno-sanitize-recover=all", "-DC10_USING_CUSTOM_GENERATED_MACROS"]
    flags += ["-DET_EVENT_TRACER_ENABLED", *(f"-I{each}" for each in includes), *options]

    def build(*arguments):
        done = run(*flags, *arguments)
        assert done.returncode == 0, done.stderr
        return arguments[-1]

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = pool.map(
            lambda i: build("-c", sources[i], "-o", folder / f"{i}.o"), range(len(sources))
        )
    libraries = [sdk / "lib" / "libexecutorch.so", _build.FOLDER / "lib" / "libscipy_openblas.so"]
    links = [part for each in libraries for part in (each, f"-Wl,-rpath,{each.parent}")]
    return build(*objects, *links, "-o", folder / "program")


def write_seeds(programs, folder):
    for index, path in enumerate(programs):
        data = path.read_bytes()
        payload = deserialize_pte_binary(data).program.backend_delegate_data[0].data
        (folder / f"{index}.payload").write_bytes(payload)
        (folder / f"{index}.flatbuffer").write_bytes(data[: int.from_bytes(data[16:24], "little")])
    (folder / "model.so").write_bytes(data[data.index(b"\x7fELF") :])
    numpy.save(folder / "array.npy", numpy.ones((2, 3), "float32"))
    return sorted(folder.iterdir())


def test_the_parsers_survive_fuzzing(
    stateful, assuming, stock_programs, tmp_path, tmp_path_factory
):
    stock = sorted(stock_programs.glob("*/*/model.pte"))
    assert len(stock) == 6
    seeds = write_seeds([stateful.path, assuming.path, *stock], tmp_path_factory.mktemp("seeds"))
    names = ["common/elf_binding", "common/input_rules", "common/payload", "common/tensor"]
    names += ["common/gpu_code", "common/shape_conditions", "module/outline", "runner/npy"]
    sources = [BACKENDS / f"{name}.cpp" for name in names]
    program = compile_with("address,undefined", [*sources, NATIVE / "fuzz_parsers.cpp"], tmp_path)
    done = run(program, os.environ.get("BUILDKIT_FUZZ_ROUNDS", 2000), *seeds)
    assert done.returncode == 0, done.stderr
    tried, refused = map(int, done.stdout.split())
    print(f"{tried} inputs, {refused} refused")
    assert 0 < refused < tried


@pytest.mark.sanitizer
@pytest.mark.parametrize("sanitizers", ["thread", "address,undefined"])
def test_the_host_flavour_under_threads(stateful, sanitizers, tmp_path, monkeypatch):
    headers = tmp_path / "headers"
    words = (BACKENDS / "pyproject.toml").read_text().split('"')
    requirements = [each for each in words if each.startswith(("scipy-openblas32", "pyarrow"))]
    assert run("uv", "pip", "install", "--target", headers, *requirements).returncode == 0
    folders = ("common", "host", "module")
    sources = [path for name in folders for path in (BACKENDS / name).glob("*.cpp")]
    sources = [path for path in sources if not path.stem.endswith("_windows")]
    includes = [f"-I{headers}/scipy_openblas32/include"]
    includes += [f"-I{headers}/pyarrow/include/arrow/vendored/xxhash"]
    program = compile_with(sanitizers, [*sources, NATIVE / "threads.cpp"], tmp_path, *includes)
    # The sanitizer cannot see into these libraries' own thread pools.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("TSAN_OPTIONS", f"suppressions='{NATIVE / 'tsan.supp'}'")
    done = run("setarch", "-R", program, stateful.path)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.fixture(scope="module")
def small_products(tmp_path_factory):
    program, libraries = tmp_path_factory.mktemp("kernels") / "program", _build.FOLDER / "lib"
    includes = [BACKENDS, _build.FOLDER / "include", package("torch") / "include"]
    options = ["-std=c++20", "-O2", "-arch=native", "--expt-relaxed-constexpr", "-cudart=shared"]
    options += [f"-I{each}" for each in (*includes, package("executorch") / "include")]
    options += [f"-L{libraries}", "-lcuda_platform", f"-Xlinker=-rpath={libraries}"]
    sources = [NATIVE / "small_products.cu", BACKENDS / "common" / "tensor.cpp"]
    done = run(os.environ.get("CUDACXX", "nvcc"), *sources, *options, "-o", program)
    assert done.returncode == 0, done.stderr
    return program


@pytest.mark.gpu
def test_every_tiling_of_small_products(small_products):
    done = run(small_products)
    assert done.returncode == 0 and int(done.stdout) > 100, done.stdout + done.stderr


def under_compute_sanitizer(test):
    missing = not shutil.which("compute-sanitizer")
    test = pytest.mark.skipif(missing, reason="needs compute-sanitizer")(test)
    test = pytest.mark.parametrize("tool", ["memcheck", "racecheck"])(test)
    return pytest.mark.gpu(pytest.mark.sanitizer(test))


def assert_clean(tool, *command):
    options = [f"--tool={tool}", "--error-exitcode=9", "--kernel-name", "kns=executorch_aoti"]
    done = run("compute-sanitizer", *options, "--report-api-errors=no", *command)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr


@under_compute_sanitizer
def test_small_products_under_compute_sanitizer(small_products, tool):
    assert_clean(tool, small_products)


@under_compute_sanitizer
@pytest.mark.parametrize("which", range(3), ids=["float32", "bfloat16", "stock"])
def test_programs_under_compute_sanitizer(operators, own_kernels, stock_programs, tool, which):
    paths = (operators.path, own_kernels.path, stock_programs / "1.5.1/fallbacks/model.pte")
    assert_clean(tool, RUNNER, paths[which], "--repeat=3")


@pytest.mark.gpu
@pytest.mark.sanitizer
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize(
    "program",
    [
        f"{name}_bfloat16"
        for name in ("mobile", "long_attention", "quantized", "decoder_layers", "streamed")
    ],
    indirect=True,
)
def test_specialised_kernels_stay_in_bounds(program):
    assert_clean("memcheck", RUNNER, program.path)
