"""Looking up and replacing private names, so that a change in torch stops an export by name."""

import contextlib
import dataclasses
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from executorch_aoti._errors import InternalError


def changed(what: str) -> InternalError:
    return InternalError(
        f"the exporter does not fit torch {torch.__version__}: {what}. Install a supported torch "
        "with `python install_executorch.py`"
    )


@dataclasses.dataclass(frozen=True)
class Private:
    path: str  # As in "module:Class.method".

    def get(self) -> Any:
        try:
            return pkgutil.resolve_name(self.path)
        except (ImportError, AttributeError) as error:
            raise changed(f"it has no {self.path}") from error

    @contextlib.contextmanager
    def replaced(self, value: Any) -> Iterator[None]:
        self.get()
        module, _, path = self.path.partition(":")
        owner, _, attribute = path.rpartition(".")
        with mock.patch.object(pkgutil.resolve_name(f"{module}:{owner}"), attribute, value):
            yield

    @contextlib.contextmanager
    def watched(self, function: Callable[..., Any] | None = None) -> Iterator[Callable[[], bool]]:
        """Yield a way to ask whether it was called. `function` runs instead, and gets it first."""
        theirs, was_called = self.get(), False

        def replacement(*arguments: Any, **named: Any) -> Any:
            nonlocal was_called
            was_called = True
            return (
                function(theirs, *arguments, **named) if function else theirs(*arguments, **named)
            )

        with self.replaced(replacement):
            yield lambda: was_called

    @contextlib.contextmanager
    def intercepted(
        self, function: Callable[..., Any], is_due: Callable[[], bool] = lambda: True
    ) -> Iterator[None]:
        """As `watched`, and torch must have called it by the end, if that `is_due`."""
        with self.watched(function) as was_called:
            yield
        if not was_called() and is_due():
            raise changed(f"it no longer calls {self.path}")
