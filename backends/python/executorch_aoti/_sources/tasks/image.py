"""An image model, with the task that its head gives it."""

import types
from typing import Any

import numpy
import torch
from PIL import Image
from torch.export import Dim

from executorch_aoti._running.tasks import detection, vision
from executorch_aoti._running.tasks.framing import Framing
from executorch_aoti._sources import encoders
from executorch_aoti._sources.recipe import Recipe
from executorch_aoti._sources.tasks import common, pixels
from executorch_aoti._sources.tasks.common import NoTask, Part, Record

_USUAL_PAIRS = 100


def shape_for(config: Any, processor: Any) -> tuple[int, ...]:
    """What becomes of a square image."""
    size: Any = getattr(config, "image_size", 224)
    if processor:
        size = pixels.processed(processor, Image.new("RGB", (256, 256))).shape[-2:]
    return getattr(config, "num_channels", 3), *((size, size) if isinstance(size, int) else size)


def has_one_size(framing: Framing) -> bool:
    return bool(framing.crop or framing.exactly)


def recipe(model: Any, processor: Any) -> Recipe:
    forward = encoders.for_images(model, shape_for(model.config, processor))
    try:
        framing, prepare = pixels.matched(processor)
        if len(prepare.black) != forward.inputs["pixel_values"].shape[1]:
            raise NoTask("its processor gives another number of channels than it takes")
        if common.has_head(model, "ForObjectDetection"):
            task = _detection(model, processor, framing, forward)
            forward = forward if has_one_size(framing) else _of_any_size(forward, framing)
        else:
            task = _of_head(model, framing)
    except NoTask as refusal:
        return common.recipe_of({"forward": forward}, refusal.record())
    return common.recipe_of(
        {"forward": forward, "prepare": pixels.preparing(prepare, forward)}, task
    )


def _of_head(model: Any, framing: Framing) -> Record:
    if not has_one_size(framing):
        raise NoTask("its processor gives images of many sizes, and the program takes one")
    if common.has_head(model, "ForImageClassification"):
        classifying = vision.ImageClassification
        return classifying.record(classifying.Settings(framing, common.labels_of(model.config)))
    if common.is_bare(model):
        return vision.ImageStates.record(framing)
    raise NoTask(f"there is no task for the head of {type(model).__name__}")


def _of_any_size(forward: Part, framing: Framing) -> Part:
    within = framing.within
    longest = max(within.height, within.width) if within else framing.longest
    if longest is None:
        raise NoTask("its processor sets no limit on the size of an image")
    square = forward.inputs["pixel_values"]
    side = Dim.DYNAMIC(min=detection.LEAST_SIDE, max=longest)
    # Two equal sides would be traced as one size. Small examples keep the records small.
    height, width = (max(square.shape[2] // part, 2 * detection.LEAST_SIDE) for part in (4, 3))
    images = torch.randn(2, square.shape[1], height, width + 1, generator=encoders.seeded())
    images = images.to(square.device)
    upright = images[:1].transpose(2, 3).contiguous()
    sizes = forward.sizes | {2: side, 3: side}
    return Part(forward.module, {"pixel_values": images}, sizes, [(upright,)])


@torch.no_grad()
def _detection(model: Any, processor: Any, framing: Framing, forward: Part) -> Record:
    """The way to read its outputs is the one that agrees with its processor."""
    output = forward.module(forward.inputs["pixel_values"][:1])
    if list(output)[:2] == ["logits", "pred_boxes"]:
        logits = torch.randn(output.logits.shape, generator=encoders.seeded())
        boxes = torch.rand(output.pred_boxes.shape, generator=encoders.seeded())
        made_up = types.SimpleNamespace(logits=logits, pred_boxes=boxes)
        (read,) = processor.post_process_object_detection(made_up, 0.0, torch.ones(1, 2))
        expected = [read[name].numpy() for name in ("scores", "labels", "boxes")]
        for pairs in (None, _USUAL_PAIRS, logits.shape[1]):
            found = detection.candidates(logits[0].numpy(), boxes[0].numpy(), pairs)
            if all(map(_is_close, found, expected)):
                detecting, names = detection.ObjectDetection, common.names_of(model.config)
                return detecting.record(detecting.Settings(framing, names, pairs))
    raise NoTask(f"{type(processor).__name__} has a way of its own to find boxes in the outputs")


def _is_close(found: Any, expected: Any) -> bool:
    return bool(found.shape == expected.shape and numpy.allclose(found, expected, atol=1e-5))
