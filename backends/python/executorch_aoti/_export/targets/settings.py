"""What a partitioner tells its backend, as ExecuTorch's compile specs."""

import contextlib
import dataclasses
import json
import platform
import re
import sys
from collections.abc import Sequence

import torch
from executorch.exir.backend.compile_spec_schema import CompileSpec

from executorch_aoti import _build, _contract
from executorch_aoti._compat.releases import refuse_untested_torch
from executorch_aoti._errors import Error, InputError
from executorch_aoti._export.targets import gpus, platforms


@dataclasses.dataclass(frozen=True)
class Settings:
    device: str
    architectures: Sequence[int] = ()
    autotune: bool = False
    data_name: str = "model"
    platform: str = "linux"
    gpu: int | None = None
    tf32: bool = False
    # From a partitioner: its method's buffers, and those that ExecuTorch will have to write.
    used: Sequence[str] = ()
    left_outside: Sequence[str] = ()
    guards: int = 0  # How many torch had noted by then.

    @classmethod
    def checked(
        cls,
        device: str,
        architectures: Sequence[int | str] | None,
        autotune: bool,
        data_name: str = "model",
        platform: str = "linux",
        tf32: bool = False,
    ) -> "Settings":
        """Refuse at once what would fail after tracing and compiling."""
        refuse_untested_torch()
        named = re.fullmatch(r"(cpu|cuda)(?::(\d{1,4}))?", device)
        if not named:
            raise InputError(f'device must be "cuda", "cuda:N" or "cpu", not {device!r}')
        kind, gpu = named[1], int(named[2]) if named[1] == "cuda" and named[2] else None
        if kind == "cpu" and (architectures or autotune or tf32):
            raise InputError('architectures, autotune and tf32 are for device="cuda"')
        if not re.fullmatch(r"\w[\w.-]{0,199}(?<!\.ptd)", data_name):
            raise InputError(f"data_name must be a file name without .ptd, not {data_name!r}")
        if isinstance(architectures, str | int):
            raise InputError(f"architectures must be a list, as in [{architectures!r}]")
        numbers = sorted({_architecture(each) for each in architectures or ()})
        if sys.platform != "linux":
            raise Error("ExecuTorch lowers these programs on Linux only. Export there, or in WSL")
        platforms.check(platform)
        if kind == "cuda" and not _build.INFO["cuda"]:
            raise Error(f"this build has no CUDA backend. {_build.REBUILD}, without --cpu")
        if gpu is not None and gpu >= (count := torch.cuda.device_count()) > 0:
            raise InputError(f"there is no {device}: torch sees {count} GPUs, numbered from 0")
        if kind == "cuda":
            with _on(gpu):
                numbers = gpus.with_the_present_one(numbers, autotune)
        return cls(kind, numbers, autotune, data_name, platform, gpu, bool(tf32))

    @property
    def oldest_architecture(self) -> int:
        """Zero for the host."""
        return min(self.architectures, default=0)

    @property
    def backend_id(self) -> str:
        return _contract.CUDA_BACKEND if self.device == "cuda" else _contract.HOST_BACKEND

    @property
    def instruction_set(self) -> str:
        """The vectors of the host's loops, if any.

        A GPU model needs none, the BLAS does the heavy work, and MinGW does not align the stack
        for AVX.
        """
        if self.device != "cpu" or self.platform == "windows":
            return ""
        if platform.machine() == "aarch64":
            return "neon"
        return "avx2" if torch.backends.cpu.get_cpu_capability().startswith("AVX") else ""

    def on_its_gpu(self) -> contextlib.AbstractContextManager[None]:
        return _on(self.gpu)

    def runtime_specs(self) -> list[CompileSpec]:
        values = {
            "data_name": self.data_name,
            "target_device": "" if self.gpu is None else f"cuda:{self.gpu}",
            "tf32": "on" if self.tf32 else "",
            "instruction_set": self.instruction_set,
        }
        return [CompileSpec(key, value.encode()) for key, value in values.items() if value]

    def to_specs(self) -> list[CompileSpec]:
        encoded = json.dumps(dataclasses.asdict(self)).encode()
        return [*self.runtime_specs(), CompileSpec("export_settings", encoded)]

    @classmethod
    def from_specs(cls, specs: Sequence[CompileSpec]) -> "Settings":
        (encoded,) = (spec.value for spec in specs if spec.key == "export_settings")
        return cls(**json.loads(encoded))


def _on(gpu: int | None) -> contextlib.AbstractContextManager[None]:
    is_here = gpu is not None and torch.cuda.is_available()
    return torch.cuda.device(gpu) if is_here else contextlib.nullcontext()


def _architecture(name: int | str) -> int:
    match = re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", str(name))
    if not match:
        raise InputError(f'{name!r} is no GPU architecture. Write it as 90, "9.0" or "sm_90"')
    return int(match[1] + match[2])
