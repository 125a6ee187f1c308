"""Operators of torchvision and transformers, known by name since neither need be installed."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from executorch_aoti._export.decompositions.products import grouped_mm
from executorch_aoti._export.operators.checks import checked
from executorch_aoti._export.operators.detection import align_regions, surviving_boxes


def rewrite(node: Node) -> None:
    substitutes: dict[str, Any] = {
        "torchvision.nms.default": nms,
        "torchvision.roi_align.default": roi_align,
        "transformers.grouped_mm_fallback.default": grouped_mm,
    }
    node.target = substitutes.get(str(node.target), node.target)


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    order = scores.sort(stable=True, descending=True).indices
    return order[surviving_boxes(boxes[order], threshold).nonzero()[:, 0]]


def roi_align(images: Tensor, regions: Tensor, *grid: object) -> Tensor:
    numbers = checked(regions[:, :1].long(), 0, images.shape[0] - 1, "an image for roi_align")
    cells: Tensor = align_regions(images, torch.cat([numbers, regions[:, 1:]], 1), *grid)
    return cells
