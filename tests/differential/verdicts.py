import traceback

import executorch_aoti
import torch
from executorch_aoti._errors import InternalError
from torch.utils._pytree import tree_leaves

MATCHED, REFUSED, NOT_TRACED = "matched", "refused", "not traced"
WRONG, RAW_ERROR, CRASHED = "wrong", "raw error", "crashed"
FAILURES = (WRONG, RAW_ERROR, CRASHED)


def difference(actual, expected, tolerance=2e-4, values=True):
    """How two lists of outputs differ, or None."""
    for index, (got, wanted) in enumerate(zip(actual, tree_leaves(expected), strict=True)):
        if not isinstance(wanted, torch.Tensor):
            if type(got) is not type(wanted) or (got != wanted and wanted == wanted and values):
                return f"output {index} is {got!r}, not {wanted!r}"
            continue
        got, wanted = torch.as_tensor(got).cpu(), wanted.detach().cpu()
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            kinds = (f"{each.dtype}{list(each.shape)}" for each in (got, wanted))
            return f"output {index} is {', not '.join(kinds)}"
        if not values or not wanted.numel():
            continue
        if wanted.is_floating_point() or wanted.is_complex():
            allowed = max(tolerance, 4 * torch.finfo(wanted.dtype).eps)
            got, wanted = (
                each.to(torch.complex128 if each.is_complex() else torch.double)
                for each in (got, wanted)
            )
            # Sums cancel, so an element may be off by a share of the typical one.
            sizes = wanted.abs()[wanted.isfinite()]
            typical = max(float(sizes.mean()) if sizes.numel() else 0, 0.1)
            is_same = torch.isclose(got, wanted, allowed, allowed * typical, equal_nan=True)
        else:
            is_same = got == wanted
        if not is_same.all():
            some = (str(each[~is_same][:4].tolist()) for each in (got, wanted))
            return f"output {index} has {', not '.join(some)}"
    return None


def judged(cases, together):
    """`together` gives verdicts for cases that share one export. One that fails is halved."""
    if not cases:
        return {}
    try:
        return together(cases)
    except Exception as error:
        if len(cases) == 1:
            return {cases[0]: verdict_for(error)}
    half = len(cases) // 2
    return judged(cases[:half], together) | judged(cases[half:], together)


def is_refusal(error):
    """A deliberate one. An InternalError is a crash that export has only put into words."""
    return isinstance(error, executorch_aoti.Error) and not isinstance(error, InternalError)


def verdict_for(error):
    """What export gave must load and take its example, unless it needs a kernel from its user."""
    frames = traceback.extract_tb(error.__traceback__)
    is_of_export = any(each.name == "export" for each in frames) or "custom operator" in str(error)
    if is_refusal(error) and is_of_export:
        return REFUSED, str(error)
    return RAW_ERROR, "".join(traceback.format_exception(error)[-3:])
