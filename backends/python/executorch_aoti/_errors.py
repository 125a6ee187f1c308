class Error(RuntimeError):
    """A model could not be exported, loaded or run. The message has the cause and the fix."""


class InputError(Error, ValueError):
    """The arguments are not what the model, or the function, takes."""


class ModelError(Error):
    """The compiled model itself reported a failure: AOTInductor's, not ExecuTorch's."""


class OutOfMemoryError(Error, MemoryError):
    """Device or host memory ran out. Modules that are loaded still work."""


class InternalError(Error):
    """Export failed in a way that it does not know: a fault in it or in torch, not a refusal."""
