"""Recognises a full disk, and says which folder filled it."""

import re
import shutil

from buildkit.base import locations
from buildkit.base.errors import StepError

_COMPLAINT = re.compile(
    "No space left on device|Disk quota exceeded|not enough space on the disk|File too large"
)
_AS_GOOD_AS_FULL_MIB = 4


def _free_mib() -> int:
    return shutil.disk_usage(locations.nearest_existing(locations.cache_root())).free >> 20


def is_the_cause(output: str) -> bool:
    """A command's output goes into the cache too, so there may be no room for its complaint."""
    return bool(_COMPLAINT.search(output)) or _free_mib() < _AS_GOOD_AS_FULL_MIB


def is_in_the_cache(failure: OSError) -> bool:
    """A write that fails names no file, and then the cache's own room tells."""
    written = str(failure.filename2 or failure.filename or "")
    return written.startswith(str(locations.cache_root())) or _free_mib() < _AS_GOOD_AS_FULL_MIB


def error(what: str, output: str) -> StepError:
    """`what` completes "Could not ...". The command that met the limit is beside the point."""
    complaint = next(filter(_COMPLAINT.search, output.splitlines()), "")
    return StepError(
        f"Could not {what}: the disk is full.",
        f"Downloads, builds and temporary files go into the cache, {locations.cache_root()}, "
        f"which has {_free_mib()} MiB free.\n"
        "Set BUILDKIT_CACHE_DIR to a folder on a larger disk, or free some space "
        "(`buildkit install --clean` empties the cache). Then run the same command again.",
        details=complaint.strip()[-240:],
    )
