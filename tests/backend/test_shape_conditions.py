import pytest
import torch
from executorch_aoti._export.analysis.shape_conditions import conditions_for
from executorch_aoti._export.capture import methods, tracing
from executorch_aoti._export.graphs import sizes
from torch.export import Dim


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def straight(x):
    """Reshaping makes torch note sizes at which it would take a shortcut."""
    return torch.conv1d(x[None, None], torch.ones(8, 1, 3), stride=2).reshape(1, -1)


def branching(x):
    return x if x.shape[0] == 40 else straight(x)


def checking(x):
    torch._check(x.shape[0] != 40)
    return straight(x)


def branching_where_an_operator_has_asked(x):
    y = straight(x) + torch.ones(40)[: x.shape[0]].sum()
    return y * 2 if x.shape[0] == 40 else y


def branching_in_a_body(x):
    return torch.cond(x.sum() > 0, lambda x: x * (2 if x.shape[0] == 40 else 3), torch.sin, (x,))


# As from a module whose file lies among torch's own, or that has none.
branching_elsewhere = eval(
    compile("lambda x: x * (2 if len(x.shape) and x.shape[0] == 40 else 3)", torch.__file__, "eval")
)


@pytest.mark.parametrize(
    "function",
    [
        straight,
        branching,
        checking,
        branching_where_an_operator_has_asked,
        branching_in_a_body,
        branching_elsewhere,
    ],
)
def test_only_the_model_itself_excludes_a_size(function):
    free = ({0: Dim.DYNAMIC(max=99)},)
    given = methods.methods_of(Model(function), (torch.ones(10),), None, free)
    trace = tracing.trace(given, "cpu")["forward"].trace
    conditions = conditions_for(sizes.traced_inputs(trace.program), trace)
    excluded = [each.text for each in conditions if "!=" in each.text and "!= 1" not in each.text]
    assert excluded == ([] if function is straight else ["input0.shape[0] != 40"])
