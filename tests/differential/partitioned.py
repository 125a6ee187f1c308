"""The generated programs, behind a layer that XNNPACK's partitioner takes first."""

import tempfile
from pathlib import Path

import executorch_aoti
import torch
from executorch.backends.xnnpack.partition.config import LinearConfig
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch import nn

from tests.differential import programs
from tests.differential.verdicts import MATCHED, NOT_TRACED, REFUSED, WRONG, is_refusal, judged


class BehindALayer(nn.Module):
    """The layer only reorders columns, so that no rounding decides a comparison."""

    def __init__(self, method):
        super().__init__()
        self.method, self.layer = method, nn.Linear(4, 4, bias=False).requires_grad_(False)
        self.layer.weight.copy_(torch.eye(4).flip(0))

    def forward(self, rows, rest):
        return self.method(self.layer(rows), rest)


class Batch(programs.Batch):
    def methods(self, keys):
        """One, since state that lies outside a partition is not shared."""
        return {"forward": BehindALayer(next(iter(super().methods(keys).values())))}

    def verdicts_together(self, keys, device):
        ours = (
            executorch_aoti.CudaPartitioner if device == "cuda" else executorch_aoti.HostPartitioner
        )
        partitioners = [XnnpackPartitioner([LinearConfig], ConfigPrecisionType.FP32), ours()]
        arguments = self.export_arguments(keys)
        (model, inputs), shapes = (
            arguments["model"]["forward"],
            arguments["dynamic_shapes"]["forward"],
        )
        inputs = torch.utils._pytree.tree_map(lambda each: each.contiguous().clone(), inputs)
        try:
            program = to_edge_transform_and_lower(
                torch.export.export(model, inputs, dynamic_shapes=shapes),
                partitioner=partitioners,
                compile_config=EdgeCompileConfig(_check_ir_validity=False),
            ).to_executorch()
        except Exception as error:
            is_ours = isinstance(error, executorch_aoti.Error)
            if len(keys) > 1 or (is_ours and not is_refusal(error)):
                raise
            return {keys[0]: (REFUSED if is_ours else NOT_TRACED, str(error))}
        with tempfile.TemporaryDirectory() as folder:
            program.save(f"{folder}/model.pte")
            program.write_tensor_data_to_file(folder)
            wrong, _ = self.compare(executorch_aoti.load(Path(folder, "model.pte")), keys)
        return {key: (WRONG, wrong[key]) if key in wrong else (MATCHED, "") for key in keys}


def verdicts(seed, count, device):
    batch = Batch(seed, count)
    found = judged(list(batch.sources), lambda some: batch.verdicts_together(some, device))
    return {
        f"{seed}/{key}": (verdict, detail and f"{detail}\n{batch.sources[key]}")
        for key, (verdict, detail) in found.items()
    }
