"""The parts of torchvision's detectors that Inductor cannot compile."""

import torch
from torch import Tensor

from executorch_aoti._export.operators.definition import ANY_LAYOUT, own_operator


def _cells(images: Tensor, regions: Tensor, _: float, *grid: int) -> Tensor:
    return images.new_empty(regions.shape[0], images.shape[1], *grid[:2])


@own_operator(ANY_LAYOUT, lambda boxes, _: boxes.new_empty(boxes.shape[0], dtype=torch.bool))
def surviving_boxes(boxes: Tensor, threshold: float) -> Tensor:
    """For boxes sorted best first, whether non-maximum suppression keeps each."""
    places = torch.arange(len(boxes), device=boxes.device)
    return torch.isin(places, torch.ops.torchvision.nms(boxes, -places.to(boxes), threshold))


@own_operator(ANY_LAYOUT, _cells)
def align_regions(
    images: Tensor,
    regions: Tensor,
    scale: float,
    rows: int,
    columns: int,
    samples: int,
    aligned: bool,
) -> Tensor:
    cells: Tensor = torch.ops.torchvision.roi_align(
        images, regions, scale, rows, columns, samples, aligned
    )
    return cells
