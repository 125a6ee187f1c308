"""The failures that a user is meant to see. Each has a cause, a fix and an exit status."""

from buildkit.base.locations import cache_root

RENEW_LOGIN = (
    "Renew the password or token: it is in the URL of the index or proxy, in ~/.netrc, in your "
    "keyring, or in uv's UV_INDEX_<NAME>_PASSWORD."
)
NO_OPENMP = "there is no libgomp.so.1, which programs for the host need"
OPENMP_FIX = "sudo apt install libgomp1   (Fedora: sudo dnf install libgomp)"


class BuildkitError(Exception):
    """A failure that the command line prints without a traceback."""

    exit_status = 1

    def __init__(self, message: str, fix: str, *, details: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.details = details


class StepError(BuildkitError):
    """A step was tried and failed; `details` holds the lines of its output that matter."""


class UsageError(BuildkitError):
    """The command line, a setting or an input file is wrong."""

    exit_status = 2


class Refusal(BuildkitError):
    """This machine or program cannot be served."""

    exit_status = 3


def unwritable_cache(error: OSError) -> StepError:
    fix = "Point BUILDKIT_CACHE_DIR at a writable folder with free space."
    return StepError(f"Could not write to the cache, {cache_root()}: {error.strerror}.", fix)
