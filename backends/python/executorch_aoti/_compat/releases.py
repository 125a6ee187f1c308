"""The releases of torch whose private names are the ones in this package."""

import torch

from executorch_aoti._contract import TESTED_TORCH
from executorch_aoti._errors import Error


def refuse_untested_torch() -> None:
    if ".".join(torch.__version__.split(".")[:2]) not in TESTED_TORCH:
        raise Error(
            f"export is not tested with torch {torch.__version__}, only with "
            f"{', '.join(TESTED_TORCH)}. Run `buildkit install`, which installs one of those"
        )
