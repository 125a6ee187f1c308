"""Every job that CI runs. `python noxfile.py` works on a bare Python, and takes nox's options."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).absolute().parent
SCRIPTS = "Scripts" if os.name == "nt" else "bin"

if __name__ == "__main__":
    import buildkit

    buildkit.require_supported_python()
    home = ROOT / ".nox" / "nox"
    if not shutil.which("nox", path=home / SCRIPTS):
        venv.create(home, with_pip=True, clear=True)
        if subprocess.call([home / SCRIPTS / "python", "-m", "pip", "install", "-qq", "nox"]):
            sys.exit("error: Could not fetch nox.\nfix: Check the network and pip's settings.")
    sys.exit(subprocess.call([home / SCRIPTS / "nox", "-f", __file__, *sys.argv[1:]]))

sys.path.insert(0, str(ROOT))

import nox  # noqa: E402

from buildkit.base import errors  # noqa: E402
from buildkit.data import compatibility  # noqa: E402
from buildkit.probing.gpu import probe_driver  # noqa: E402
from buildkit.projects import matrix  # noqa: E402

EXECUTORCH = [row.version for row in compatibility.EXECUTORCH]
SYSTEM = "windows" if os.name == "nt" else "linux"
JOBS = {job.toolkit: job for job in matrix.jobs() if job.os == SYSTEM}
# The oldest pair serves the most machines.
DEFAULT = next(iter(JOBS.values()))

DEPENDENCIES = nox.project.load_toml(ROOT / "pyproject.toml")["project"]["dependencies"]
TEST_TOOLS = ["build", "cmake", "hatchling", "hypothesis", "ninja", "nox", "pyyaml", "uv"]
TEST_TOOLS += ["filelock", "pytest", "pytest-xdist"]
SIDE_BY_SIDE = ["--numprocesses=logical", "--maxprocesses=4", "--dist=loadgroup"]
QUICK_TESTS = [
    *map(str, sorted(ROOT.glob("tests/installer/test_plan_*.py"))),
    *(f"tests/installer/test_{name}.py" for name in ("doctor", "input", "probing", "references")),
    *(f"tests/cmake/test_{name}.py" for name in ("includes", "visibility")),
    "tests/docs/test_docs.py",
    "--deselect=tests/docs/test_docs.py::test_marked_blocks_run",
]
WINE_TOOLS = ["cmake", "filelock", "pytest", "scikit-build-core", "uv"]
WINE_TESTS = ["tests/installer/test_wine.py", "tests/shipping/test_windows.py"]
WINE_TESTS += ["tests/shipping/test_windows_wheel.py"]
LINTERS = [
    "clang-format==23.1.*",
    "gersemi==0.29.*",
    "import-linter==2.*",
    "mypy==2.5.*",
    "ruff==0.17.*",
    "zizmor==1.33.*",
]

nox.options.sessions = [f"tests(executorch='{DEFAULT.executorch}')"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

# For the sessions whose environment the installer makes.
product_session = nox.session(venv_backend="none")


def install_product(session: nox.Session, executorch: str = DEFAULT.executorch) -> Path:
    """Run the main job, and return its Python. Sessions share the environment: it is gigabytes."""
    prefix = ROOT / ".nox" / f"executorch-{executorch}"
    options = ["--env", prefix, "--executorch", executorch]
    session.run_install(sys.executable, "install_executorch.py", *options, external=True)
    session.env["VIRTUAL_ENV"] = str(prefix)
    session.env["PATH"] = os.pathsep.join([str(prefix / SCRIPTS), os.environ["PATH"]])
    return prefix / SCRIPTS / "python"


def add_packages(session: nox.Session, python: Path, *requirements: str) -> None:
    session.run_install(python, "-m", "pip", "install", *requirements, silent=True)


def require_gpu(session: nox.Session) -> None:
    """Before the main job, which takes minutes."""
    if not probe_driver().visible_gpus:
        session.error("This session needs an NVIDIA GPU; `python -m buildkit doctor` checks it")


def run_pytest(session: nox.Session, *options: str, executorch: str = DEFAULT.executorch) -> None:
    python = install_product(session, executorch)
    add_packages(session, python, *DEPENDENCIES, *TEST_TOOLS, *requirements_to_build())
    # Or each process that a test starts would compile much of torch again.
    keep_bytecode = {"PYTHONDONTWRITEBYTECODE": None}
    session.run(python, "-m", "pytest", *options, *session.posargs, env=keep_bytecode)


@product_session
@nox.parametrize("executorch", sorted(EXECUTORCH))
def tests(session: nox.Session, executorch: str) -> None:
    """Run the main job, then the tests. Arguments after -- go to pytest."""
    if executorch != DEFAULT.executorch and not os.environ.get("CI"):
        plan = [sys.executable, "-m", "buildkit", "plan", "--executorch", executorch]
        plan += ["--env", str(ROOT / ".nox" / f"executorch-{executorch}")]
        if subprocess.call(plan, stdout=subprocess.DEVNULL) == errors.Refusal.exit_status:
            session.skip(f"executorch {executorch} cannot be installed here, as said above")
    run_pytest(session, *SIDE_BY_SIDE, executorch=executorch)


@nox.session
def quick(session: nox.Session) -> None:
    """Run the tests that need no torch and make no install. Arguments after -- go to pytest."""
    session.install(*DEPENDENCIES, *TEST_TOOLS, "scikit-build-core")
    session.run("pytest", *QUICK_TESTS, *session.posargs)


@product_session
def tests_gpu(session: nox.Session) -> None:
    """Run the tests that need a GPU, and fail where there is none."""
    require_gpu(session)
    run_pytest(session, "-m", "gpu")


@product_session
def tests_slow(session: nox.Session) -> None:
    """Run the tests that take minutes or gigabytes."""
    run_pytest(session, "-m", "slow and not sanitizer and not wine and not indexes")


@product_session
def sanitize(session: nox.Session) -> None:
    """Run the delegate and its parsers under the sanitizers."""
    run_pytest(session, "-m", "sanitizer", "tests/backend")


@nox.session
def check_table(session: nox.Session) -> None:
    """Compare the compatibility table with the real package indexes."""
    session.install(*DEPENDENCIES, *TEST_TOOLS)
    session.run("pytest", "-m", "indexes", "tests/installer", *session.posargs)


@product_session
def benchmark(session: nox.Session) -> None:
    """Run one benchmark: -- NAME [OPTION...] for benchmarks/NAME.py."""
    name, *options = session.posargs or ["install_times"]
    session.run(install_product(session), "-m", f"benchmarks.{name}", *options)


@product_session
def export(session: nox.Session) -> None:
    """Export a program on this GPU into out/linux, with its inputs and expected outputs."""
    require_gpu(session)
    keep = ["--device", "cuda", "--keep", "out/linux"]
    session.run(install_product(session), "-Im", "executorch_aoti._verify", *keep)


@product_session
def export_for_windows(session: nox.Session) -> None:
    """Cross-compile a stock program into out/windows. See docs/windows.md for what it needs."""
    require_gpu(session)
    python = install_product(session, EXECUTORCH[0])
    session.run(python, "examples/windows/export.py", "out/windows")


@product_session
def run_exported(session: nox.Session) -> None:
    """Run the program that an export session made for this system, maybe on another machine."""
    program = ROOT / "out" / SYSTEM
    if not program.is_dir():
        session.error(f"There is no {program}. Copy it from where an export session ran")
    prefix = install_product(session).parents[1]
    session.run(sys.executable, "-m", "buildkit", "verify", "--env", prefix, "--program", program)


def requirements_to_build() -> list[str]:
    return nox.project.load_toml(ROOT / "backends/pyproject.toml")["build-system"]["requires"]


def unpack(session: nox.Session, *requirements: str, dependencies: bool = False) -> Path:
    """Put wheels in a folder that sessions share. Nothing is imported from it."""
    folder = session.cache_dir.absolute() / "-".join([sys.implementation.cache_tag, *requirements])
    folder = folder.with_name("".join(c if c.isalnum() else "-" for c in folder.name))
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        session.install(
            "--target", str(folder), *[] if dependencies else ["--no-deps"], *requirements
        )
        (folder / "complete").touch()
    return folder


def conda_create(session: nox.Session, name: str, *arguments: str) -> Path:
    # GitHub's runners name their Miniconda in $CONDA, and may keep it off PATH.
    names = ["micromamba", "conda", str(Path(os.environ.get("CONDA", ""), "condabin", "conda"))]
    conda = next(filter(None, map(shutil.which, names)), None)
    if conda is None:
        session.error("This session takes packages from conda-forge: install micromamba or conda")
    prefix = session.cache_dir.absolute() / name
    if not (prefix / "complete").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        channel = ["--override-channels", "--channel", "conda-forge"]
        session.run(conda, "create", "-qy", "--prefix", prefix, *channel, *arguments, external=True)
        (prefix / "complete").touch()
    return prefix


def vendor_headers(session: nox.Session, nvcc: str) -> list[Path]:
    """cuBLAS and cuDNN for this toolkit. Without them, the build leaves their shims out."""
    banner = subprocess.check_output([nvcc, "--version"], text=True)
    major, minor = compatibility.release(banner.partition("release ")[2])
    return [
        unpack(session, f"cuda-toolkit[cublas]=={major}.{minor}.*", dependencies=True),
        unpack(session, f"nvidia-cudnn-cu{major}==9.*"),
    ]


def build_wheel(session: nox.Session, job: matrix.Job, name: str, nvcc: str | None) -> None:
    """Compile the delegate against unpacked wheels into dist/backends/NAME, and audit it."""
    session.install(*DEPENDENCIES, *requirements_to_build(), "build", "cmake", "ninja")
    packages = [unpack(session, f"torch=={job.torch}")]
    packages += [unpack(session, f"executorch=={job.executorch}")]
    defines = ["EXECUTORCH_BUILD_CUDA=OFF"]
    if nvcc:
        packages += vendor_headers(session, nvcc)
        defines = ["EXECUTORCH_BUILD_CUDA=ON", f"CMAKE_CUDA_COMPILER={Path(nvcc).as_posix()}"]
    defines.append(f"BUILDKIT_PACKAGE_PATH={';'.join(map(Path.as_posix, packages))}")

    output = ROOT / "dist/backends" / name
    shutil.rmtree(output, ignore_errors=True)
    session.run(
        *["python", "-m", "build", "--wheel", "--no-isolation", "--outdir", output, "backends"],
        *(f"-Ccmake.define.{define}" for define in defines),
        f"-Cbuild-dir={Path(session.create_tmp()).absolute() / 'build'}",
        env={"CMAKE_GENERATOR": "Ninja"},
    )
    session.run("python", "-m", "buildkit", "audit", *output.glob("*.whl"))


def find_nvcc(session: nox.Session, name: str | Path) -> str:
    return shutil.which(name) or session.error(f"There is no {name}. See build_cuda_with")


@nox.session
def build_host(session: nox.Session) -> None:
    """Build and audit a wheel of the host delegate."""
    build_wheel(session, DEFAULT, "host", None)


@nox.session
def build_cuda(session: nox.Session) -> None:
    """Build and audit a wheel of both delegates with $CUDACXX or nvcc. Needs no GPU."""
    build_wheel(session, DEFAULT, "cuda", find_nvcc(session, os.environ.get("CUDACXX", "nvcc")))


@nox.session
@nox.parametrize("toolkit", list(JOBS), ids=list(JOBS))
def build_cuda_with(session: nox.Session, toolkit: str) -> None:
    """As build_cuda, with a toolkit from conda-forge or NVIDIA's wheels: one job of the matrix."""
    job = JOBS[toolkit]
    if toolkit.startswith("conda"):
        packages = ["cuda-nvcc-impl", "cuda-cudart-dev", f"cuda-version={job.cuda}"]
        root = conda_create(session, toolkit, *packages) / ("Library" if os.name == "nt" else "")
    else:
        wheels = f"cuda-toolkit[nvcc,cccl,cudart]=={job.cuda}.*"
        root = unpack(session, wheels, dependencies=True) / "nvidia/cu13"
    nvcc = root / "bin" / ("nvcc.exe" if os.name == "nt" else "nvcc")
    build_wheel(session, job, toolkit, find_nvcc(session, nvcc))


@nox.session
def package(session: nox.Session) -> None:
    """Fill dist/release: buildkit, and an archive of each folder of wheels in dist/backends."""
    session.install("build")
    session.run("python", "-m", "build", "--outdir", "dist/release")
    # Wheels for different toolkits have the same file name.
    for folder in Path("dist/backends").glob("*"):
        shutil.make_archive(f"dist/release/executorch_aoti-{folder.name}", "zip", folder)


@nox.session(venv_backend="none")
def ci_matrix(session: nox.Session) -> None:
    """Give the matrix to GitHub Actions as the step output `matrix`, or print it."""
    command = [sys.executable, "-m", "buildkit", "ci-matrix", *session.posargs]
    document = subprocess.check_output(command, text=True)
    if output := os.environ.get("GITHUB_OUTPUT"):
        with Path(output).open("a") as file:
            file.write(f"matrix={document}")
    print(document, end="")


def start_wine(session: nox.Session, name: str) -> Path:
    """Give the session a Windows 10 of this name, and return the folder of a bare Python for it."""
    if not (shutil.which("wine") and shutil.which("x86_64-w64-mingw32-g++")):
        session.error("sudo apt install wine wine64 g++-mingw-w64-x86-64-posix")
    # Later ones copy files and ask for the machine's name by calls that crash Wine 8.
    python = conda_create(session, f"{name}-python-3.11", "--platform", "win-64", "python=3.11")
    session.env["WINEPREFIX"] = str(session.cache_dir.absolute() / name)
    session.env["WINEDEBUG"] = "-all"
    # These would open windows.
    session.env["WINEDLLOVERRIDES"] = "mscoree=;mshtml=;winedbg.exe="
    session.env["BUILDKIT_WINE_PYTHON"] = str(python / "python.exe")
    session.run("wine", "winecfg", "-v", "win10", external=True)
    return python


@nox.session
def wine(session: nox.Session) -> None:
    """Under Wine, test buildkit and the platform layer, and audit a wheel built by MinGW."""
    python = start_wine(session, "wine")
    session.install(*DEPENDENCIES, *WINE_TOOLS)
    pip = ["uv", "pip", "install", "--quiet", "--python-platform", "windows"]
    pip += ["--python-version", "3.11", "--only-binary", ":all:", "--target"]
    session.run_install(*pip, python / "Lib/site-packages", *DEPENDENCIES)
    packages = python / "build-packages"
    tools = [*requirements_to_build(), "cmake", "ninja", "cuda-toolkit[cudart,crt]==13.2.*"]
    session.run_install(*pip, packages, *tools)
    newest = compatibility.EXECUTORCH[0]
    pair = [f"executorch=={newest.version}", f"torch=={newest.exact_torch}"]
    session.run_install(*pip, packages, "--no-deps", *pair)
    session.env["BUILDKIT_WINE_PACKAGES"] = str(packages)
    session.run("pytest", "-m", "wine", *session.posargs or WINE_TESTS)


@product_session
def wine_msvc(session: nox.Session) -> None:
    """Under Wine, run the whole installer with the MSVC in $BUILDKIT_MSVC, and then programs."""
    if not (folder := os.environ.get("BUILDKIT_MSVC")):
        session.skip("BUILDKIT_MSVC names no folder with MSVC. See docs/windows.md")
    msvc = Path(session.invoked_from, folder)
    for part in ("VC/Tools/MSVC", "Windows Kits/10"):
        if not (msvc / part).is_dir():
            session.error(f"BUILDKIT_MSVC is {msvc}, which has no {part}. See docs/windows.md")
    session.env["BUILDKIT_MSVC"] = str(msvc)
    start_wine(session, "wine-msvc")
    run_pytest(session, "-m", "wine", "tests/installer/test_msvc.py")


@nox.session
def lint(session: nox.Session) -> None:
    """Check formats, types, import layers and workflows."""
    session.install(*LINTERS, *DEPENDENCIES, "scikit-build-core")
    listed = subprocess.check_output(["git", "ls-files"], text=True).splitlines()
    native = [name for name in listed if name.endswith((".cpp", ".cu", ".cuh", ".h"))]
    cmake = [name for name in listed if name.endswith((".cmake", ".cmake.in", "CMakeLists.txt"))]
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")
    session.run("clang-format", "--dry-run", "--Werror", *native)
    session.run("gersemi", "--check", *cmake)
    session.run("zizmor", "--offline", "--quiet", ".github")


@nox.session
def lint_backend_types(session: nox.Session) -> None:
    """Run mypy on the Python package of the backend, against the torch that it is used with."""
    # Not in the product's environment, which any new package would have verified again.
    session.install(*(pin for pin in LINTERS if pin.startswith("mypy")))
    options = ["--ignore-missing-imports", "--python-executable", install_product(session)]
    session.run("mypy", *options, "backends/python/executorch_aoti")


@nox.session(venv_backend="none")
def lint_workflows(session: nox.Session) -> None:
    """Run actionlint, which is not on PyPI."""
    tools = conda_create(session, "actionlint", "actionlint", "shellcheck") / "bin"
    session.run(tools / "actionlint", "-shellcheck", tools / "shellcheck", external=True)
