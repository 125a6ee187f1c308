"""The Fourier transform."""

import torch
from torch import Tensor

from executorch_aoti._export.operators.definition import ANY_LAYOUT, own_operator


@own_operator(ANY_LAYOUT, lambda rows, _: rows.new_empty(rows.shape))
def fourier(rows: Tensor, inverse: bool) -> Tensor:
    """The plain sums of a Fourier transform of [..., length, 2]: real and imaginary parts."""
    z = torch.complex(*rows.unbind(-1))
    if z.numel():
        z = torch.fft.ifft(z, norm="forward") if inverse else torch.fft.fft(z)
    return torch.view_as_real(z).contiguous()
