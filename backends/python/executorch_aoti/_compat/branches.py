"""The questions that a model's own Python asks about dynamic sizes, as in `if length == 4`.

torch notes those among its guards, together with each shortcut that an operator passed up.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from executorch_aoti._compat.patching import Private, changed

_TRUTH = Private("torch:SymBool.__bool__")
_CHECK = Private("torch.fx.experimental.symbolic_shapes:expect_true")
# Dynamo asks on the model's behalf, in the body of torch.cond or of a loop.
_TRUTH_IN_A_BODY = Private("torch._dynamo.variables.tensor:SymNodeVariable.evaluate_expr")
_DYNAMO = Private("torch._dynamo.symbolic_convert:InstructionTranslator")


@contextlib.contextmanager
def recorded() -> Iterator[list[sympy.Basic]]:
    """Yield a list that gets the guards which answer such questions."""
    answers: list[sympy.Basic] = []

    def in_python(theirs: Any, question: Any, *rest: Any, **named: Any) -> Any:
        # While an operator runs, the tracer that records it is set aside.
        answer, guards = _asked(
            question if get_proxy_mode() else None, lambda: theirs(question, *rest, **named)
        )
        answers.extend(guards)
        return answer

    def in_a_body(theirs: Any, variable: Any, *rest: Any, **named: Any) -> Any:
        """Dynamo has symbols of its own there, and torch forgets their guards."""
        answer, guards = _asked(variable.sym_num, lambda: theirs(variable, *rest, **named))
        for guard in guards:
            sources = variable.sym_num.node.shape_env.var_to_sources
            answers.append(
                guard.xreplace({each: _outer(sources[each][0]) for each in guard.free_symbols})
            )
        return answer

    with (
        _TRUTH.watched(in_python) as was_asked,
        _CHECK.watched(in_python),
        _TRUTH_IN_A_BODY.watched(in_a_body),
    ):
        size = ShapeEnv().create_unbacked_symint()
        if not (size + 1 > size and was_asked()):
            raise changed(f"it no longer calls {_TRUTH.path}")
        yield answers


def _asked(question: Any, ask: Callable[[], Any]) -> tuple[Any, list[sympy.Basic]]:
    """The answer, and the guards on which it rests."""
    if not isinstance(question, torch.SymBool | torch.SymInt | torch.SymFloat):
        return ask(), []
    node: Any = question.node
    guards = node.shape_env.guards
    known, answer = len(guards), ask()
    if len(guards) > known or not isinstance(question, torch.SymBool):
        return answer, [guard.expr for guard in guards[known:]]
    # An operator may have asked the same before, and then torch notes nothing new.
    fact = _normal(question.node.expr if answer else sympy.Not(question.node.expr))
    return answer, [guard.expr for guard in guards if _normal(guard.expr) == fact]


def _outer(source: Any) -> Any:
    """The model's own size, of which Dynamo made a symbol."""
    frame = _DYNAMO.get().current_tx().output
    size = eval(source.name, {"L": frame.local_scope, "G": frame.global_scope})
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.sympify(size)


@functools.lru_cache(maxsize=1024)
def _normal(relation: Any) -> Any:
    if not relation.is_Relational:
        return relation
    return relation.func(relation.lhs - relation.rhs, 0, evaluate=False).canonical
