import dataclasses
from collections.abc import Mapping
from typing import Any

from torch.fx import Node


@dataclasses.dataclass(frozen=True)
class Context:
    """What a pass may need to know besides its graph."""

    architecture: int  # The oldest GPU's, or zero for the host.
    in_branch: bool  # The graph is the body of torch.cond or of a loop.
    traced_targets: Mapping[Node, Any]  # What each node called before the first pass.
