"""Assertions on a tensor's values, which Inductor would drop, or compile into an abort."""

import re

from torch import Tensor

from executorch_aoti._export.decompositions.rules import Rules, aten
from executorch_aoti._export.operators.checks import checked

RULES = Rules()


def require(condition: Tensor, failure: str) -> None:
    checked(condition, 1, 1, re.sub(r"[^\w .,:;<=>()+-]", " ", failure, flags=re.ASCII)[:300])


@RULES.replace(aten._assert_async.default, aten._assert_async.msg)
def _(condition: Tensor, assert_msg: str = "no message") -> None:
    require(condition != 0, f"an assertion in the model failed ({assert_msg})")
