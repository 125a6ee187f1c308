"""From a PyTorch module to a .pte. Start reading at pipeline.py."""

from importlib import import_module

from executorch_aoti._compat.releases import refuse_untested_torch
from executorch_aoti._pace import hurried

try:
    hurried(import_module)("executorch.exir")
    from executorch_aoti._export.exporting import export
    from executorch_aoti._export.partitioner.partitioners import CudaPartitioner, HostPartitioner
except ImportError:
    refuse_untested_torch()  # The likely cause, which a missing private name would not tell.
    raise

__all__ = ["CudaPartitioner", "HostPartitioner", "export"]
