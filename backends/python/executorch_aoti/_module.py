"""Loading a program, and calling it."""

import functools
import operator
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from executorch_aoti import _arrays, _build, _profile
from executorch_aoti._errors import InputError
from executorch_aoti._signature import Signature

if TYPE_CHECKING:
    from executorch_aoti import _native

_WARM_UP_CALLS, _PROFILED_CALLS = 3, 5
_MOST_THREADS = 1024


class Pending:
    """A call that the GPU may still be working on. Get it from `queue`."""

    def __init__(self, collect: Callable[[], Any]) -> None:
        self._collect = functools.cache(collect)

    def wait(self) -> Any:
        """Wait for the module's queued calls, and return this one's outputs.

        If a bad value made one of those calls fail, this raises for each of them.
        """
        return self._collect()


class Method:
    """One method of a module. Get it from `Module.method`."""

    def __init__(self, module: "_native.Module", name: str, structured: bool = False) -> None:
        self._module = module
        self._name = name
        self._structured = structured

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run it. The outputs are of the inputs' kind, and stay valid after later calls.

        They are a flat tuple, unless the module was loaded as `structured`.
        """
        if not (named or self._structured):
            return self._run(*_arrays.unwrap(inputs))
        flat = self._flatten(inputs, named)
        return self._nest(flat, self._run(*_arrays.unwrap(flat)))

    def queue(self, /, *inputs: Any, **named: Any) -> Pending:
        """Start a call, without waiting for the GPU to check its values."""
        flat = self._flatten(inputs, named) if named or self._structured else inputs
        arguments, stream, wrap = _arrays.unwrap(flat)
        queued = self._module.queue(self._name, arguments, stream)
        if stream and not _arrays.follows_stream(wrap):
            self._module.wait()  # That framework may reuse its inputs on any stream.
        return Pending(lambda: self._nest(flat, _wrapped(self._module.collect(queued), wrap)))

    def profile(self, /, *inputs: Any, **named: Any) -> _profile.Profile:
        """Time each kernel. This makes eight calls, which change the state as any others do."""
        flat = self._flatten(inputs, named) if named or self._structured else inputs
        for _ in range(_WARM_UP_CALLS):
            self._run(*_arrays.unwrap(flat))
        profiles = [
            _profile.from_marks(self._module.profile(self._name, *_arrays.unwrap(flat)[:2]))
            for _ in range(_PROFILED_CALLS)
        ]
        return sorted(profiles, key=lambda each: each.microseconds)[_PROFILED_CALLS // 2]

    def __repr__(self) -> str:
        return f"<method {self.signature or self._name}>"

    @functools.cached_property
    def signature(self) -> Signature | None:
        """None for a constant method, and in a program that `export` did not record one in."""
        recorded = self._module.signature(self._name)
        return Signature(self._name, recorded) if recorded else None

    def _flatten(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        if self.signature is None:
            raise InputError(
                f"{self._name!r} has no recorded signature, so it takes no keywords. Pass its "
                "inputs in order, or export it again with executorch_aoti.export"
            )
        return self.signature._flatten(inputs, named)

    def _nest(self, flat: Sequence[Any], outputs: tuple[Any, ...]) -> Any:
        if self._structured and self.signature:
            return self.signature._nest(flat, outputs)
        return outputs

    def _run(self, arguments: list[object], stream: int, wrap: _arrays.Wrap) -> tuple[Any, ...]:
        outputs = self._module.run(self._name, arguments, stream)
        if stream and not _arrays.follows_stream(wrap):
            self._module.wait()
        return _wrapped(outputs, wrap)


def _wrapped(outputs: list[object], wrap: _arrays.Wrap) -> tuple[Any, ...]:
    return tuple([wrap(each) if hasattr(each, "__dlpack__") else each for each in outputs])


class Module:
    """A loaded program. Get it from `load`. Calls from several threads take turns."""

    def __init__(self, module: "_native.Module", structured: bool = False) -> None:
        self._module = module
        names = module.method_names
        # A constant method has no form of its own.
        self._methods = {
            name: Method(module, name, structured and bool(module.signature(name)))
            for name in names
        }
        default = names[0] if len(names) == 1 else "forward"
        self._default = self._methods.get(default) or Method(module, default)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run `forward`, or the only method."""
        return self._default(*inputs, **named)

    def method(self, name: str) -> Method:
        if name not in self.methods:
            raise InputError(
                f"the program has no method {name!r}. It has: {', '.join(self.methods)}"
            )
        return self._methods[name]

    def profile(self, /, *inputs: Any, **named: Any) -> _profile.Profile:
        """See `Method.profile`."""
        return self._default.profile(*inputs, **named)

    def queue(self, /, *inputs: Any, **named: Any) -> Pending:
        """See `Method.queue`."""
        return self._default.queue(*inputs, **named)

    def pinned(self, array: Any) -> Any:
        """A copy to fill in place and pass again and again: the GPU reads it with no staging."""
        arguments, _, wrap = _arrays.unwrap([array])
        return wrap(self._module.pinned(arguments))

    def reset(self) -> None:
        """Give every buffer, such as a KV cache, the value that it was exported with."""
        self._module.reset()

    def seed(self, seed: int) -> None:
        """Make the random numbers that follow repeatable. They differ from torch's."""
        if not isinstance(seed, SupportsIndex):
            raise InputError(f"a seed is a whole number, not {seed!r}")
        self._module.seed(operator.index(seed) % 2**64)

    @property
    def signature(self) -> Signature | None:
        """Of `forward`, or the only method."""
        return self._default.signature

    @property
    def methods(self) -> tuple[str, ...]:
        return tuple(self._module.method_names)

    @property
    def backends(self) -> tuple[str, ...]:
        """The ids of the program's partitions that this package's delegates serve."""
        return tuple(self._module.backends)

    @property
    def device(self) -> str:
        gpu = self._module.gpu
        return "cpu" if gpu is None else f"cuda:{gpu}"


def _paths(libraries: object) -> list[str | os.PathLike[str]]:
    if isinstance(libraries, Iterable) and not isinstance(libraries, str | bytes):
        paths = list(libraries)
        if all(isinstance(each, str | os.PathLike) for each in paths):
            return paths
    raise InputError(f'libraries must be a list of paths, as in ["kernels.so"], not {libraries!r}')


def load(
    path: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    device: object = None,
    structured: bool = False,
    libraries: Iterable[str | os.PathLike[str]] = (),
    threads: int | None = None,
) -> Module:
    """Load a `.pte`. It holds native code, which loading runs: load only files that you trust.

    `data` is its `.ptd`, by default the one beside it. `device` is "cpu", "cuda", "cuda:N" or a
    `torch.device`, by default what the program was exported for. `libraries` are the shared
    libraries that hold the kernels of its custom operators. With `structured`, methods take and
    return what the model does, and not tensors one by one. `threads` is the most that a call uses
    on the host: by default OMP_NUM_THREADS, or else the cores that the process may keep busy.
    """
    kernels = _paths(libraries)
    if threads is not None and (type(threads) is not int or not 1 <= threads <= _MOST_THREADS):
        raise InputError(
            f"threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}"
        )
    if isinstance(path, bytes) and 0 in path:
        raise InputError("load takes the path of a .pte, not its contents. Write it to a file")
    wanted = None if device is None else re.fullmatch(r"(cpu|cuda)(?::(\d{1,4}))?", str(device))
    if device is not None and not wanted:
        raise InputError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
    gpu = int(wanted[2]) if wanted and wanted[2] else None
    native = _build.native().Module(
        os.fspath(path), data and os.fspath(data), gpu, kernels, threads
    )
    if structured and not any(map(native.signature, native.method_names)):
        raise InputError(
            f"{os.fspath(path)} records no signature, which structured=True needs. Export it "
            "again with executorch_aoti.export"
        )
    module = Module(native, structured)
    if wanted and not module.device.startswith(wanted[1]):
        raise InputError(
            f"{os.fspath(path)} was exported for {module.device.partition(':')[0]}. "
            f'Export it with device="{wanted[1]}" to run it there'
        )
    return module
