"""Whether to build for CUDA, and for which GPUs. Nothing goes to the CPU without saying so."""

from collections.abc import Mapping
from dataclasses import dataclass

from buildkit.base.errors import Refusal, UsageError
from buildkit.data import cmake_args, compatibility
from buildkit.data.facts import Driver, Gpu, Machine
from buildkit.data.options import Options
from buildkit.data.settings import first_set
from buildkit.planning.architectures import NAMING
from buildkit.planning.notes import Notes

OR_CPU = "\nOr pass --cpu to install without CUDA."
NO_LIBRARY = "nvidia-smi lists a GPU, but libcuda.so.1 is not found, so nothing will run on it"
NO_LIBRARY_FIX = (
    "Install the driver's compute library, or start the container with "
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility."
)
_STALE_COMPAT = (
    "Take any cuda/compat folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d (then run ldconfig), "
    "so that the driver's own libcuda.so.1 is loaded. If it already is, reboot."
)
_NO_DEVICE = (
    "Check CUDA_VISIBLE_DEVICES and the permissions of /dev/nvidia*. A GPU in MIG mode needs an "
    "instance."
)
# By cuda.h's CUresult.
_LIBRARY_FIXES = {
    34: "Take the toolkit's stubs folder out of LD_LIBRARY_PATH: its libcuda is only for linking.",
    100: _NO_DEVICE,
    101: _NO_DEVICE,
    802: "Start the fabric manager, in the driver's own version, on the host: sudo systemctl start "
    "nvidia-fabricmanager",
    803: _STALE_COMPAT,
    804: _STALE_COMPAT,
}


@dataclass(frozen=True)
class Intent:
    cuda: bool
    gpus: tuple[Gpu, ...] = ()  # those that must be served; none in an image build
    runs_cuda: bool = False  # whether verify can


def asked_for_cuda(options: Options, defines: Mapping[str, str]) -> bool | None:
    for name, value in defines.items():
        other = name.startswith("EXECUTORCH_BUILD_") and name[17:] not in ("CUDA", "PYBIND")
        if other and cmake_args.is_true(value):
            raise Refusal(
                f"{name}={value}: buildkit compiles its CUDA and host delegates only, and takes "
                "the rest of ExecuTorch from the official wheel.",
                f"Take {name} out of CMAKE_ARGS, or build ExecuTorch from its own sources.",
            )
    for_cuda = "--cuda" if options.cuda else "--architectures" if options.architectures else None
    if options.cpu and for_cuda:
        raise UsageError(f"--cpu contradicts {for_cuda}.", "Drop one of the two.")
    flag = False if options.cpu else True if for_cuda else None
    if "EXECUTORCH_BUILD_CUDA" not in defines:
        return flag
    defined = cmake_args.is_true(defines["EXECUTORCH_BUILD_CUDA"])
    if flag not in (None, defined):
        raise UsageError(
            f"{for_cuda or '--cpu'} contradicts "
            f"EXECUTORCH_BUILD_CUDA={defines['EXECUTORCH_BUILD_CUDA']} in CMAKE_ARGS.",
            "Drop one of the two.",
        )
    return defined


def driver_fault(machine: Machine) -> Refusal | None:
    """What keeps us from knowing the GPUs, if anything does."""
    driver = machine.driver
    if driver.state == "broken":
        if driver.library_error in _LIBRARY_FIXES:
            fix = _LIBRARY_FIXES[driver.library_error]
        elif "Insufficient Permissions" in driver.detail:
            fix = "Join the group that owns /dev/nvidiactl (often video), and log in again."
        elif machine.system.wsl:
            fix = "Update the NVIDIA driver in Windows, then run `wsl --shutdown`."
        elif machine.system.os == "windows":
            fix = "Reboot; if that does not help, reinstall the NVIDIA driver."
        else:
            fix = (
                "Reboot, or reload the driver: sudo rmmod nvidia_uvm nvidia_drm nvidia_modeset "
                "nvidia; sudo modprobe nvidia\nIn a container, restart the container first."
            )
        return Refusal(f"The NVIDIA driver is broken: {driver.detail}", f"{fix}{OR_CPU}")
    if driver.state == "unknown" or any(not gpu.architecture for gpu in driver.visible_gpus):
        return Refusal(
            "Cannot tell which GPU this machine has: "
            f"{driver.detail or 'the driver gives no compute capability'}.",
            f"Repair nvidia-smi, or name the GPU, as in TORCH_CUDA_ARCH_LIST=9.0.{OR_CPU}",
        )
    return None


def why_no_export(driver: Driver) -> str | None:
    oldest = compatibility.OLDEST_EXPORT_ARCHITECTURE
    for gpu in driver.visible_gpus:
        if (gpu.architecture or oldest) < oldest:
            return (
                f"Triton needs sm_{oldest} or later, so no model can be exported for {gpu.name} "
                f"(sm_{gpu.architecture})"
            )
    return None


def _why_no_gpu(machine: Machine) -> str:
    if machine.driver.card_without_driver:
        return "An NVIDIA card is present, but no driver is"
    if "CUDA_VISIBLE_DEVICES" in machine.variables and machine.driver.state == "working":
        return f"CUDA_VISIBLE_DEVICES={machine.variables['CUDA_VISIBLE_DEVICES']!r} shows no GPU"
    return "No NVIDIA GPU was found"


def decide(machine: Machine, options: Options, settings: Mapping[str, str], notes: Notes) -> Intent:
    asked = asked_for_cuda(options, settings)
    if asked is False:
        by = "--cpu" if options.cpu else "EXECUTORCH_BUILD_CUDA in CMAKE_ARGS"
        notes.reasons.append(f"Host only, without CUDA: {by} asks for it.")
        return Intent(cuda=False)

    if fault := driver_fault(machine):
        named = first_set(NAMING, settings)
        if machine.driver.state == "broken" or not named:
            raise fault
        notes.warnings.append(f"{fault.message} CUDA is built for {named}, and will not be run.")
        return Intent(cuda=True)
    if gpus := machine.driver.visible_gpus:
        if machine.driver.library_missing:
            notes.warnings.append(f"{NO_LIBRARY}. {NO_LIBRARY_FIX}")
        if why := why_no_export(machine.driver):
            notes.warnings.append(
                f'{why}. CUDA is built, and verify runs on the host; export with device="cpu". '
                "--cpu installs much less, and CUDA_VISIBLE_DEVICES chooses among several GPUs."
            )
        return Intent(cuda=True, gpus=gpus, runs_cuda=not why)

    surprising = machine.driver.card_without_driver or machine.driver.state == "working"
    told = notes.warnings if surprising else notes.reasons
    if asked or machine.toolkits:
        told.append(f"{_why_no_gpu(machine)}: CUDA is built, and verify runs on the host.")
        return Intent(cuda=True)
    told.append(f"Host only, without CUDA. {_why_no_gpu(machine)}, and there is no CUDA toolkit.")
    return Intent(cuda=False)
