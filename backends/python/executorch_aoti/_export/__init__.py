"""From a PyTorch module to a .pte. Everything that needs torch is in this package."""

from executorch_aoti._export.partitioner import CudaPartitioner, HostPartitioner
from executorch_aoti._export.program import export

__all__ = ["CudaPartitioner", "HostPartitioner", "export"]
