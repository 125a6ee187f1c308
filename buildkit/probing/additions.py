"""What the user's settings add to a compile, by setting, so that a trial can name the wrong one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from buildkit.data import cmake_args, settings
from buildkit.data.facts import Compiler, Machine


@dataclass(frozen=True)
class Addition:
    launcher: Sequence[str] = ()
    flags: Sequence[str] = ()
    link_flags: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


class Additions:
    def __init__(self, machine: Machine) -> None:
        self._windows = machine.system.os == "windows"
        self._chosen = settings.merged(machine.variables, windows=self._windows)

    def _flags(self, *names: str) -> dict[str, list[str]]:
        """Of the first that is set, as in CMake."""
        name = settings.first_set(names, self._chosen)
        if name is None:
            return {}
        return {name: cmake_args.split(self._chosen[name], windows=self._windows, setting=name)}

    def _common(self, language: str) -> dict[str, Addition]:
        flags = self._flags(f"CMAKE_{language}_FLAGS", f"{language}FLAGS")
        added = {name: Addition(flags=words) for name, words in flags.items()}
        if launcher := self._chosen.get(name := f"CMAKE_{language}_COMPILER_LAUNCHER"):
            added[name] = Addition(launcher=launcher.split(";"))
        return added

    def for_cxx(self, compiler: Compiler) -> dict[str, Addition]:
        own = {compiler.origin: Addition(compiler.launcher, compiler.flags)}
        link = {name: Addition(link_flags=words) for name, words in self._flags("LDFLAGS").items()}
        return own | self._common("CXX") | link

    def for_nvcc(self, launcher: Sequence[str], flags: Sequence[str]) -> dict[str, Addition]:
        """`launcher` and `flags` come from the settings that name nvcc and its compiler."""
        groups = (settings.NVCC_SETTINGS, settings.CUDA_HOST_SETTINGS)
        naming = filter(None, (settings.first_set(each, self._chosen) for each in groups))
        read_by_nvcc = {
            name: Addition(variables={name: self._chosen[name]})
            for name in settings.NVCC_FLAG_SETTINGS
            if name in self._chosen
        }
        return (
            {" or ".join(naming): Addition(launcher, flags)} | self._common("CUDA") | read_by_nvcc
        )
