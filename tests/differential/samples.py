"""PyTorch's own samples of its operators (OpInfo) and layers (ModuleInfo)."""

import contextlib
import functools
import random
import re
import tempfile

import executorch_aoti
import torch
from torch import nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from tests.differential import shortcuts
from tests.differential import verdicts as v

# Matrix factorisations with what is computed through them, and sparse tensors.
LEFT_OUT = re.compile(
    r"sparse|cholesky|^(lu|qr|svd|geqrf|ormqr|pca_lowrank|svd_lowrank|pinverse|logdet|triangular_solve)"
    r"|^linalg\.(cond|det|slogdet|eig|householder|inv|ldl|lstsq|lu|matrix_rank|pinv|polar|qr|solve|svd|tensor)"
    r"|^norm\.nuc|^_?jiterator"
)
# Only shapes and types can be compared: the values are whatever memory held.
UNINITIALISED = re.compile(r"empty_|^empty|new_empty|^resize")
# Among equal values, which few floats are, any position is right.
ANY_OF_EQUALS = re.compile(r"^(kthvalue|median|nanmedian|mode|topk|sort|argsort)/")
# Outside training, eager returns saved statistics only on a GPU.
DIFFERS_ON_A_GPU = re.compile(r"^native_batch_norm/")


class NoticingDraws(TorchDispatchMode):
    """A program's random numbers are not torch's, so there too only shapes and types compare."""

    has_drawn = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        # Fused attention has the tag even without dropout.
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        self.has_drawn |= is_random and "attention" not in operator.name()
        return operator(*args, **kwargs or {})


@functools.cache
def database(kind, dtype=torch.float32):
    if kind == "operators":
        from torch.testing._internal.common_methods_invocations import op_db

        named = {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in op_db}
        return {
            name: op
            for name, op in named.items()
            if dtype in op.supported_dtypes("cpu") and not LEFT_OUT.search(name)
        }
    from torch.testing._internal.common_modules import module_db

    return {info.name: info for info in module_db if not info.is_lazy}


class Sample(nn.Module):
    """Its tensors are inputs, and its other arguments are fixed."""

    def __init__(self, name, function, arguments, named, is_strided=False):
        super().__init__()
        self.name, self.function, self.is_strided = name, function, is_strided
        leaves, self.structure = pytree.tree_flatten(
            (tuple(arguments), named), is_leaf=lambda x: isinstance(x, torch.Size)
        )
        self.constants = [Ellipsis if torch.is_tensor(each) else [each] for each in leaves]
        self.examples = lambda: [each.detach().clone() for each in leaves if torch.is_tensor(each)]

    def forward(self, tensors):
        # Copies, since some operators work in place.
        given = (by_columns(each) if self.is_strided else each.clone() for each in tensors)
        leaves = [next(given) if each is Ellipsis else each[0] for each in self.constants]
        arguments, named = pytree.tree_unflatten(leaves, self.structure)
        return self.function(*arguments, **named)


def by_columns(x):
    backwards = list(reversed(range(x.dim())))
    return x.permute(backwards).clone(memory_format=torch.contiguous_format).permute(backwards)


class Together(nn.ModuleList):
    def forward(self, inputs):
        return [sample(tensors) for sample, tensors in zip(self, inputs, strict=True)]


def samples_of(kind, name, most, dtype=torch.float32):
    info, chance = database(kind, dtype)[name], random.Random(name)
    torch.manual_seed(0)
    if kind == "operators":
        given = list(info.sample_inputs("cpu", dtype))
    else:
        given = info.module_inputs_func(info, "cpu", dtype, False, False)
    for place, index in enumerate(sorted(chance.sample(range(len(given)), min(most, len(given))))):
        each, is_strided = given[index], place % 2 == 1
        if kind == "operators":
            yield Sample(
                f"{name}/{index}", info.op, (each.input, *each.args), each.kwargs, is_strided
            )
        elif each.forward_input is not None:
            layer = info.module_cls(*each.constructor_input.args, **each.constructor_input.kwargs)
            call = each.forward_input
            yield Sample(
                f"{name}/{index}", layer.to(dtype).eval(), call.args, call.kwargs, is_strided
            )


def is_traced(sample):
    try:
        sample(sample.examples())  # One that reads its original's storage fails on a copy.
        torch.export.export(sample, (sample.examples(),))
    except Exception:
        return False
    return True


def verdict_short_of_compiling(samples, device):
    """None if the export gets as far as the C++ compiler, which is most of its time."""
    try:
        shortcuts.export_short_of_compiling(device, **export_arguments(samples))
    except Exception as error:
        return v.verdict_for(error)
    return None


def export_arguments(samples):
    return {"model": Together(samples), "inputs": ([each.examples() for each in samples],)}


def compared(module, samples):
    inputs, found = [sample.examples() for sample in samples], {}
    for _ in range(1 if module.device == "cpu" else 3):  # The third replays a graph.
        module.reset()
        outputs = iter(module(*pytree.tree_leaves(inputs)))
    for sample, tensors in zip(samples, inputs, strict=True):
        with torch.no_grad(), NoticingDraws() as eager:
            expected = pytree.tree_leaves(sample(tensors))
            if module.device != "cpu" and DIFFERS_ON_A_GPU.search(sample.name):
                expected = pytree.tree_leaves(sample([each.cuda() for each in tensors]))
        has_values = not (eager.has_drawn or UNINITIALISED.search(sample.name))
        actual = [next(outputs) for _ in expected]
        if ANY_OF_EQUALS.search(sample.name) and tensors[0].dtype != torch.float32:
            actual, expected = actual[:-1], expected[:-1]
        problem = v.difference(actual, expected, values=has_values)
        found[sample] = (v.WRONG, problem) if problem else (v.MATCHED, "")
    return found


def verdicts_together(samples, device):
    with tempfile.TemporaryDirectory() as folder:
        path = executorch_aoti.export(**export_arguments(samples), folder=folder, device=device)
        return compared(executorch_aoti.load(path), samples)


def verdicts(kind, names, most, device, dtype):
    groups, found = [list(samples_of(kind, name, most, dtype)) for name in names], {}
    with contextlib.suppress(Exception):
        found = verdicts_together([sample for group in groups for sample in group], device)
    if not found:
        for group in groups:
            found |= {sample: (v.NOT_TRACED, "") for sample in group if not is_traced(sample)}
            traced = [sample for sample in group if sample not in found]
            if traced and verdict_short_of_compiling(traced, device):
                early = {sample: verdict_short_of_compiling([sample], device) for sample in traced}
                found |= {sample: verdict for sample, verdict in early.items() if verdict}
        rest = [sample for group in groups for sample in group if sample not in found]
        found |= v.judged(rest, functools.partial(verdicts_together, device=device))
    return {sample.name: verdict for sample, verdict in found.items()}
