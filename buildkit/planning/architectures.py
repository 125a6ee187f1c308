"""Which GPU architectures to compile for, with one toolkit."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from buildkit.base.errors import Refusal, UsageError
from buildkit.data import compatibility
from buildkit.data.compatibility import Release, dotted, release
from buildkit.data.facts import Driver, Gpu, Machine, Toolkit
from buildkit.data.gpu_code import code_for, runs
from buildkit.data.settings import ARCHITECTURE_SETTINGS, first_set
from buildkit.planning.notes import Notes

# The names that torch.utils.cpp_extension takes in TORCH_CUDA_ARCH_LIST.
_NAMES = {
    "Maxwell": "5.0;5.2+PTX",
    "Maxwell+Tegra": "5.3",
    "Pascal": "6.0;6.1+PTX",
    "Volta": "7.0+PTX",
    "Volta+Tegra": "7.2",
    "Turing": "7.5+PTX",
    "Ampere": "8.0;8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0;10.3;12.0;12.1+PTX",
    "Blackwell+Tegra": "11.0",
    "Rubin": "10.7+PTX",
}
_PRODUCTS = {
    "7.0": "V100",
    "7.5": r"T4|RTX20\d0",
    "8.0": "A100|A30",
    "8.6": r"A10G?|A40|RTX30\d0",
    "8.7": "ORIN",
    "8.9": r"L4|L40S?|RTX40\d0",
    "9.0": "H100|G?H200",
    "10.0": "G?B200",
    "10.3": "G?B300",
    "11.0": "THOR",
    "12.0": r"RTX50\d0",
    "12.1": "GB10",
}
FLAG, LOCK = "--architectures", "the lock file"
NAMING = (FLAG, *ARCHITECTURE_SETTINGS, LOCK)  # the first that is set wins


class WrongToolkit(Refusal):
    """This toolkit cannot serve the machine; another release might."""


class WrongArchitectures(WrongToolkit):
    """It lacks an architecture that a setting names, so that setting is the first to change."""


@dataclass(frozen=True)
class Architecture:
    sm: int
    suffix: str = ""  # "a" or "f": code for that one chip, or its family
    real: bool = True
    ptx: bool = False

    @property
    def name(self) -> str:
        return f"{self.sm}{self.suffix}"

    @property
    def for_cmake(self) -> str:
        return self.name + ("-virtual" if not self.real else "" if self.ptx else "-real")


def describe(gpu: Gpu) -> str:
    return f"{gpu.name} (sm_{gpu.architecture})"


def _read_entry(word: str, setting: str) -> Architecture:
    if setting == "TORCH_CUDA_ARCH_LIST":
        if found := re.fullmatch(r"(\d{1,2})\.(\d)([af]?)(\+PTX)?", word):
            return Architecture(int(found[1] + found[2]), found[3], ptx=bool(found[4]))
    elif found := re.fullmatch(r"(\d{2,3})([af]?)(-real|-virtual)?", word):
        return Architecture(int(found[1]), found[2], found[3] != "-virtual", found[3] != "-real")
    example = '"8.0;9.0+PTX"' if setting == "TORCH_CUDA_ARCH_LIST" else '"80-real;90"'
    message = f"{setting} has {word!r}, which is not a GPU architecture."
    raise UsageError(message, f"Write it like {setting}={example}, or unset it.")


def from_cmake(words: Iterable[str]) -> list[Architecture]:
    return [_read_entry(word, "CMAKE_CUDA_ARCHITECTURES") for word in words]


def real_names(built: Iterable[Architecture]) -> tuple[str, ...]:
    return tuple(each.name for each in built if each.real)


def _as_torch_spells(word: str) -> str:
    """The flag takes 90, 9.0, sm_90, H100 and Hopper alike."""
    if found := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d[af]?)(\+ptx)?", word.lower()):
        return f"{found[1]}.{found[2]}{(found[3] or '').upper()}"
    product = re.sub(r"[-_]", "", word.upper())
    names = [sm for sm, pattern in _PRODUCTS.items() if re.fullmatch(pattern, product)]
    names += [name for name in _NAMES if name.lower() == word.lower()]
    if not names:
        fix = f"Write it like {FLAG} 80,90+PTX, or name a GPU, as in H100 or RTX4090."
        raise UsageError(f"{FLAG} has {word!r}, which is not a GPU architecture.", fix)
    return names[0]


def _read_word(word: str, setting: str, row: compatibility.Cuda) -> list[Architecture]:
    """A generation's name stands for those of its chips that the toolkit has."""
    if setting == FLAG:
        word, setting = _as_torch_spells(word), "TORCH_CUDA_ARCH_LIST"
    if setting != "TORCH_CUDA_ARCH_LIST" or word not in _NAMES:
        return [_read_entry(word, setting)]
    chips = [_read_entry(each, setting) for each in _NAMES[word].split(";")]
    *rest, last = [each for each in chips if each.sm in row.architectures] or chips
    return [*rest, replace(last, ptx=chips[-1].ptx)]


def _read(setting: str, value: str, row: compatibility.Cuda) -> list[Architecture]:
    if value in ("all", "all-major"):  # as nvcc's -arch has them
        majors = [sm for sm in row.architectures if sm % 10 == 0 or sm == row.architectures[0]]
        every = row.architectures if value == "all" else majors
        return [Architecture(sm, ptx=sm == majors[-1]) for sm in every]
    words = re.findall(r"[^;,\s]+", re.sub(r"(?i)(?<=RTX)[;\s]", "", value)) or [value]
    return list(dict.fromkeys(each for word in words for each in _read_word(word, setting, row)))


def named(settings: Mapping[str, str], cuda: Release) -> list[Architecture]:
    """Those that a setting asks for by name."""
    setting, row = first_set(NAMING, settings), compatibility.cuda_row(cuda)
    value = settings[setting].strip() if setting else "native"
    return _read(str(setting), value, row) if row and value != "native" else []


def _lacking(toolkit: Toolkit, row: compatibility.Cuda, sm: int, who: str) -> Refusal:
    having = [
        dotted(each.version) for each in compatibility.CUDA if code_for(sm, each.architectures)
    ]
    if sm < row.architectures[0]:
        cause = f"CUDA {toolkit.release[0]} starts at sm_{row.architectures[0]}"
    else:
        cause = f"CUDA {toolkit.version} has no sm_{sm}"
    fix = f"Use a toolkit that has it: CUDA {', '.join(having)}." if having else "Use another GPU."
    return WrongToolkit(f"{cause}, so {toolkit.nvcc} cannot compile for {who}.", fix)


def serve(built: list[Architecture], gpu: int, cuda: Release, can_jit: bool) -> bool:
    real = [each for each in built if each.real]
    return runs(
        gpu,
        cuda,
        family=[each.sm for each in real if each.suffix != "a"],
        one_chip=[each.sm for each in real if each.suffix == "a"],
        ptx=[each.sm for each in built if each.ptx and not each.suffix and can_jit],
    )


def serve_gpu(built: list[Architecture], gpu: Gpu, cuda: Release, driver: Driver) -> bool:
    # A driver cannot compile the PTX of a toolkit newer than itself.
    return serve(built, gpu.architecture or 0, cuda, can_jit=release(driver.cuda or "") >= cuda)


def choose(
    machine: Machine,
    gpus: tuple[Gpu, ...],
    toolkit: Toolkit,
    row: compatibility.Cuda,
    settings: Mapping[str, str],
    notes: Notes,
) -> list[Architecture]:
    for gpu in gpus:
        if code_for(gpu.architecture or 0, row.architectures) is None:
            raise _lacking(toolkit, row, gpu.architecture or 0, describe(gpu))

    setting = first_set(NAMING, settings)
    if setting and (asked := named(settings, row.version)):
        for each in asked:
            if each.sm not in row.architectures:
                lack = _lacking(toolkit, row, each.sm, f"what {setting} names")
                fix = f"Take sm_{each.sm} out of {setting}, or unset it.\n{lack.fix}"
                raise WrongArchitectures(lack.message, fix)
        if not any(compatibility.exists_beside(each.sm, machine.system.arch) for each in asked):
            raise Refusal(
                f"{setting}={settings[setting]} names only GPUs that come with an Arm processor, "
                f"and what is built here is for {machine.system.arch}.",
                "Build on that machine, or on another with an Arm processor.",
            )
        for gpu in gpus:
            if not serve_gpu(asked, gpu, toolkit.release, machine.driver):
                message = f"{setting}={settings[setting]} gives no code for {describe(gpu)}."
                raise Refusal(message, f"Add that architecture to {setting}, or unset it.")
        notes.reasons.append(f"Architectures as {setting} names them: {settings[setting]}.")
        return asked

    if gpus:
        served = sorted({code_for(gpu.architecture or 0, row.architectures) or 0 for gpu in gpus})
        names = ", ".join(dict.fromkeys(map(describe, gpus)))
        notes.reasons.append(f"Machine code for {names} alone, with no reliance on PTX.")
        return [Architecture(sm) for sm in served]
    if setting:
        raise Refusal(f"{setting}=native needs a GPU, and none is visible.", f"Unset {setting}.")
    usual = [sm for sm in compatibility.DEFAULT_ARCHITECTURES if sm in row.architectures]
    notes.reasons.append(
        f"The default architectures, {', '.join(map(str, usual))}, as there is no GPU to go by; "
        "TORCH_CUDA_ARCH_LIST chooses others."
    )
    return [Architecture(sm, ptx=sm == usual[-1]) for sm in usual]
