"""Recorded calls, made with NumPy alone. It has no bfloat16, so float32 stands in for that."""

import ctypes
from pathlib import Path
from typing import Any

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._module import Method, Module
from executorch_aoti._running import records

_UNSIGNED, _BFLOAT = 1, 4  # DLPack's codes.
_PLACE_OF_CODE = ctypes.sizeof(ctypes.c_void_p) + 12  # After the data, the device and the rank.
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelled:
    """An array, as DLPack with another type. Given these, a method leaves its outputs as DLPack."""

    def __init__(self, array: Any, code: int | None = None) -> None:
        self._array, self._code = array, code
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, **_: object) -> Any:
        capsule = self._array.__dlpack__()
        if self._code is not None:
            place = _pointer_in(capsule, b"dltensor") + _PLACE_OF_CODE
            ctypes.c_uint8.from_address(place).value = self._code
        return capsule


class Prepared:
    """A call with its inputs in memory."""

    def __init__(self, module: Module, name: str | None, inputs: list[Any]) -> None:
        self.method: Method = module._default if name is None else module.method(name)
        signature = self.method.signature
        takes = [each.dtype for each in signature.inputs] if signature else []
        self._gives = [each.dtype for each in signature.outputs] if signature else []
        self.shapes = [each.shape for each in inputs if isinstance(each, numpy.ndarray)]
        self.inputs = inputs
        if "bfloat16" in (*takes, *self._gives):
            self.inputs = [*map(_as_dlpack, inputs, takes), *inputs[len(takes) :]]

    def __call__(self) -> Any:
        return self.method(*self.inputs)

    def outputs(self) -> list[Any]:
        given = self()
        return [*map(_as_numpy, given, self._gives), *given[len(self._gives) :]]


def recorded(module: Module, call: records.Call) -> Prepared:
    inputs = [records.load_array(each) if isinstance(each, Path) else each for each in call.inputs]
    return Prepared(module, call.method, inputs)


def made_up(module: Module) -> list[Prepared]:
    """Each method, on ones of the example's shapes."""
    calls = []
    for name in module.methods:
        if signature := module.method(name).signature:
            inputs = [
                example
                if value.shape is None
                else numpy.ones(example, value.dtype.replace("bfloat16", "float32"))
                for value, example in signature._examples()
            ]
            calls.append(Prepared(module, name, inputs))
    if not calls:
        raise InputError(
            "the program records neither inputs nor a signature. Save its inputs beside it as "
            "input_0.npy and so on, or export it again"
        )
    return calls


def _as_dlpack(value: Any, dtype: str) -> Any:
    if not isinstance(value, numpy.ndarray):
        return value
    if dtype != "bfloat16":
        return _Relabelled(value)
    return _Relabelled(
        numpy.asarray(value.astype("float32").view("uint32") >> 16, "uint16"), _BFLOAT
    )


def _as_numpy(value: Any, dtype: str) -> Any:
    if not hasattr(value, "__dlpack__"):
        return value
    if dtype != "bfloat16":
        return numpy.from_dlpack(value)
    halves = numpy.from_dlpack(_Relabelled(value, _UNSIGNED))
    return (halves.astype("uint32") << 16).view("float32")
