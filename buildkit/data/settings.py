"""The environment variables and CMake variables that an install honours."""

from collections.abc import Mapping, Sequence

from buildkit.data import cmake_args

# In each group the first that is set wins, as it does in CMake.
NVCC_SETTINGS = ("CMAKE_CUDA_COMPILER", "CUDACXX")
TOOLKIT_SETTINGS = (*NVCC_SETTINGS, "CUDAToolkit_ROOT", "CUDA_HOME", "CUDA_PATH")
CXX_SETTINGS = ("CMAKE_CXX_COMPILER", "CXX")
CUDA_HOST_SETTINGS = ("CMAKE_CUDA_HOST_COMPILER", "CUDAHOSTCXX")
ARCHITECTURE_SETTINGS = ("CMAKE_CUDA_ARCHITECTURES", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS")
JOB_SETTINGS = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")
LAUNCHER_SETTINGS = ("CMAKE_CXX_COMPILER_LAUNCHER", "CMAKE_CUDA_COMPILER_LAUNCHER")
NVCC_FLAG_SETTINGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")  # nvcc reads these itself
FLAG_SETTINGS = ("CXXFLAGS", "CUDAFLAGS", "LDFLAGS", *NVCC_FLAG_SETTINGS)
# What a plan defines for the tools of the machine at hand.
_OF_THE_TOOLCHAIN = (
    *(*TOOLKIT_SETTINGS, *CXX_SETTINGS, *CUDA_HOST_SETTINGS, *ARCHITECTURE_SETTINGS),
    *(*JOB_SETTINGS, *LAUNCHER_SETTINGS, "EXECUTORCH_BUILD_CUDA"),
)

VARIABLES = (
    "CMAKE_ARGS",
    "CUDACXX",
    "CUDAToolkit_ROOT",
    "CUDA_HOME",
    "CUDA_PATH",
    "CXX",
    "CUDAHOSTCXX",
    "CUDA_VISIBLE_DEVICES",
    "TORCH_CUDA_ARCH_LIST",
    "CUDAARCHS",
    "USE_MKL",
    *LAUNCHER_SETTINGS,
    *JOB_SETTINGS,
    *FLAG_SETTINGS,
)


def user_cmake(variables: Mapping[str, str], *, windows: bool) -> tuple[dict[str, str], list[str]]:
    """The cache variables and the other arguments in CMAKE_ARGS."""
    return cmake_args.parse(cmake_args.split(variables.get("CMAKE_ARGS", ""), windows=windows))


def merged(variables: Mapping[str, str], *, windows: bool) -> dict[str, str]:
    """Every setting by name: the environment's, overlaid with those in CMAKE_ARGS."""
    return {**variables, **user_cmake(variables, windows=windows)[0]}


def first_set(names: tuple[str, ...], settings: Mapping[str, str]) -> str | None:
    return next((name for name in names if settings.get(name, "").strip()), None)


def build_settings(
    defines: Mapping[str, str], arguments: Sequence[str], variables: Mapping[str, str]
) -> dict[str, str]:
    """The options and flags that shape a build, whichever machine makes it."""
    named = {name: text for name, text in defines.items() if name not in _OF_THE_TOOLCHAIN}
    named |= {name: variables[name] for name in FLAG_SETTINGS if variables.get(name)}
    return dict(sorted(named.items())) | ({"CMAKE_ARGS": " ".join(arguments)} if arguments else {})
