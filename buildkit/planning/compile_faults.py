"""What a failed test compile means, and how to cure it."""

import re
import shlex
from pathlib import PurePath

from buildkit.base.errors import Refusal
from buildkit.data.compatibility import release
from buildkit.data.facts import Machine, Trial
from buildkit.data.plan import Plan
from buildkit.data.settings import CUDA_HOST_SETTINGS, CXX_SETTINGS, TOOLKIT_SETTINGS
from buildkit.planning.intent import OR_CPU
from buildkit.planning.toolchain import conda_command

_COMPILER_SETTINGS = (*CXX_SETTINGS, *CUDA_HOST_SETTINGS)
_GLIBC_CLASH = re.compile(
    r"\b(cospi|sinpi|rsqrt)f?\b.{0,400}(math_functions|mathcalls)|mathcalls\.h.{0,400}\b(cospi|sinpi|rsqrt)",
    re.DOTALL,
)


def _cuda_fault(trial: Trial, machine: Machine, plan: Plan) -> tuple[str, str]:
    version = plan.cuda.version if plan.cuda else "?"
    glibc = machine.system.glibc or "?"
    if _GLIBC_CLASH.search(trial.output):
        newer = "13.0" if release(version) < (13, 0) and "rsqrt" not in trial.output else "13.2"
        return (
            f"CUDA {version}'s headers clash with glibc {glibc}, which declares cospi or rsqrt "
            "itself, so no .cu file compiles. Another compiler would not help.",
            f"Use a newer toolkit (--cuda {newer}), or conda-forge's, which brings older system "
            f"headers: {conda_command(release(version))}",
        )
    if re.search(
        r"cuda_runtime\.h|host_config\.h.{0,40}No such|Unsupported \.version|cicc", trial.output
    ):
        return (
            f"The CUDA {version} toolkit is not whole, or mixes releases.",
            "Reinstall it, or point CUDACXX at another.",
        )
    return (
        f"nvcc {version} cannot compile a one-line kernel.",
        "Set CUDAHOSTCXX to another compiler.",
    )


def check_trial(trial: Trial, machine: Machine, plan: Plan) -> None:
    """A trial that timed out proves nothing: a loaded machine may just be slow."""
    if trial.passed is not False:
        return
    details = "\n".join(trial.output.strip().splitlines()[:8])
    compiler = plan.compiler.path if plan.compiler else "The compiler"
    if names := " and ".join(trial.blamed):
        message = (
            f"A one-line {trial.name.upper()} program compiles, but not with what {names} adds."
        )
        raise Refusal(message, f"Correct {names}, or unset it.", details=details)
    origin = plan.compiler.origin if plan.compiler else ""
    unset = (
        f"Unset {origin}, or name another compiler.\nOr: " if origin in _COMPILER_SETTINGS else ""
    )
    if trial.name == "system libstdc++":
        message = f"{compiler} is conda's, and needs a newer libstdc++ than {plan.environment} has."
        conda = shlex.quote(str(PurePath(compiler).parent.parent))
        raise Refusal(
            message, f"{unset}Install into conda's environment: --env {conda}", details=details
        )
    if trial.name == "cuda":
        message, fix = _cuda_fault(trial, machine, plan)
        named = (each.origin for each in machine.toolkits if each.origin in TOOLKIT_SETTINGS)
        if names := " and ".join(named):
            fix = f"Unset {names}, which names this toolkit, or name another.\nOr: {fix}"
        raise Refusal(message, f"{fix}{OR_CPU}", details=details)
    if trial.name == "libstdc++":
        message = "The environment's libstdc++ is older than the compiler's (GLIBCXX)."
        fix = f"conda install -p {shlex.quote(plan.environment)} -c conda-forge libstdcxx"
        raise Refusal(message, fix, details=details)
    if re.search(r"omp\b", trial.output):
        message = f"{compiler} has no OpenMP, which exported models are built with."
        raise Refusal(
            message, f"{unset}sudo apt install libomp-dev   (or set CXX=g++)", details=details
        )
    message = f"{compiler} cannot build a one-line C++ program."
    raise Refusal(
        message, f"{unset}Reinstall that compiler, or set CXX to another.", details=details
    )
