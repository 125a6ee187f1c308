import pytest
import torch
from executorch.exir import to_edge
from executorch_aoti._export.shape_conditions import conditions_for
from torch.export import Dim


class Straight(torch.nn.Module):
    """Reshaping makes torch note sizes at which it would take a shortcut."""

    def forward(self, x):
        return torch.conv1d(x[None, None], torch.ones(8, 1, 3), stride=2).reshape(1, -1)


class Branching(Straight):
    def forward(self, x):
        return x if x.shape[0] == 40 else super().forward(x)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("model", "expected"), [(Straight(), []), (Branching(), ["input0.shape[0] != 40"])]
)
def test_only_the_model_itself_excludes_a_size(model, expected, strict):
    free = ({0: Dim.DYNAMIC(max=99)},)
    traced = torch.export.export(model, (torch.ones(10),), dynamic_shapes=free, strict=strict)
    *_, x = to_edge(traced).exported_program().graph.find_nodes(op="placeholder")
    conditions = conditions_for([x.meta["val"]])
    assert [each.text for each in conditions if "!=" in each.text] == expected
