"""Turns a failed command's output into its cause, its fix and the lines that matter."""

import re
from collections.abc import Sequence

from buildkit.base import full_disk
from buildkit.base.errors import NO_OPENMP, OPENMP_FIX, RENEW_LOGIN, StepError

_AGAIN = "run the same command again."
# A pattern, the cause that it shows, and the fix. The first that matches wins.
_EXHAUSTION = (
    (
        r"Killed signal terminated|died due to signal 9|\bKilled$|code=137|[Ee]rror 137"
        r"|virtual memory exhausted|out of heap space",
        "a process was killed, most likely for lack of memory",
        f"Set MAX_JOBS=1, or give the machine or container more memory, then {_AGAIN}",
    ),
)
_KNOWN = (
    *_EXHAUSTION,
    (
        r"fatbinary fatal.{0,20}Could not open input file|sccache: .{0,20}Missing \"cubin\"",
        "sccache misreads this nvcc's steps",
        "Unset CMAKE_CUDA_COMPILER_LAUNCHER, or use ccache. nvcc 13.3 needs sccache 0.18 or later.",
    ),
    (
        r"GLIBCXX_[\d.]+' not found",
        "the libstdc++ that Python loads is older than the compiler's",
        "conda install -c conda-forge libstdcxx   (or set CXX to an older compiler)",
    ),
    (r"libgomp\.so\.1: cannot open", NO_OPENMP, OPENMP_FIX),
    (
        r"libnvJitLink|__nvJitLink",
        "an old libnvJitLink is loaded in place of the wheel's",
        "Take its folder out of LD_LIBRARY_PATH; `buildkit doctor` names it.",
    ),
    (
        r"Permission denied|Access is denied|Read-only file system",
        "a file could not be written",
        f"Check the permissions of the path above, and close programs that use it. Then {_AGAIN}",
    ),
)
_OF_INSTALLERS = (
    (
        r"Failed to initialize cache at",
        "uv cannot write to its cache",
        f"Point UV_CACHE_DIR at a writable folder, then {_AGAIN}",
    ),
    (
        r"\b40[34]\b.{0,300}\.dev20\d{6}|\.dev20\d{6}.{0,300}\b40[34]\b",
        "a pinned nightly has left the index, as they do after about 60 days",
        "Pass --upgrade to pin a newer one, or use --channel stable.",
    ),
    (
        r"CERTIFICATE_VERIFY_FAILED|invalid peer certificate",
        "the index's certificate is not trusted",
        "Point PIP_CERT and SSL_CERT_FILE at your organisation's CA bundle.",
    ),
    (
        r"407 Proxy Authentication|proxy authentication required|Proxy ?Error|tunnel error",
        "the proxy refused the connection",
        "Check the proxy's address and login, in HTTPS_PROXY or pip's configuration.",
    ),
    (
        r"\b40[13] (Unauthorized|Forbidden|Client Error|Error)|HTTP error 40[13]",
        "the index refused the login (HTTP 401 or 403)",
        RENEW_LOGIN,
    ),
    (
        r"[Cc]onnection (reset|refused|aborted|broken|closed)|IncompleteRead|incomplete-download"
        r"|[Nn]ame resolution|timed out|error sending request|error decoding response"
        r"|RemoteDisconnected|end of file before message length",
        "the connection to the index failed",
        f"Check the network and proxy, then {_AGAIN}",
    ),
    (
        r"DO NOT MATCH THE HASHES|Hash mismatch|is invalid\.|BadZipFile",
        "a wheel is damaged, or its download was cut short",
        f"If it lies in a wheelhouse, copy it afresh. Then {_AGAIN}",
    ),
)
_NO_SOLUTION = re.compile("ResolutionImpossible|No matching distribution|No solution found")
_SAW_NOTHING = re.compile("from versions: none|no matching distributions available")
_PIPS_RETRIES = re.compile(
    r"^\s*(WARNING: (Retrying|Connection|Attempting)|Could not fetch).*", re.M
)
_SIGNALS = {137: "Killed", -9: "Killed", -25: "File too large"}  # SIGKILL and SIGXFSZ
_COMPLAINT = re.compile(
    r"^(FAILED:|ERROR:|CMake Error)|(^|\s)(error|fatal)( \w+\d)? ?:|undefined reference|^\s*\xd7",
    re.MULTILINE,
)


class Unresolvable(StepError):
    """pip or uv read the indexes, and found no set of packages that its settings allow."""

    def __init__(self, message: str, fix: str, output: str) -> None:
        super().__init__(message, fix, details=lines_that_matter(output))
        complaint = _COMPLAINT.search(output)
        self._verdict = output[complaint.start() if complaint else 0 :]

    def mentions(self, *projects: str) -> bool:
        return bool(re.search(rf"(?<![\w./-])({'|'.join(projects)})(?![\w/-])", self._verdict))


class UndatedIndex(Unresolvable):
    """With a cooldown, pip takes nothing from a page that gives no upload times."""


def lines_that_matter(output: str) -> str:
    """From the first complaint on, since later ones mostly follow from it; or else the end."""
    lines = [line.rstrip()[:240] for line in output.splitlines() if line.strip()]
    complaints = (at for at, line in enumerate(lines) if _COMPLAINT.search(line))
    first = next(complaints, max(0, len(lines) - 8))
    return "\n".join(lines[first : first + 12])


def known_cause(
    output: str, rows: Sequence[tuple[str, str, str]] = _KNOWN
) -> tuple[str, str] | None:
    """The cause and its fix."""
    found = (row[1:] for row in rows if re.search(row[0], output, re.MULTILINE))
    return next(found, None)


def explain(what: str, status: int, output: str) -> StepError:
    details, said = lines_that_matter(output), f"{output}\n{_SIGNALS.get(status, '')}"
    if full_disk.is_the_cause(said):
        return full_disk.error(what, output)
    if known := known_cause(said):
        return StepError(f"Could not {what}: {known[0]}.", known[1], details=details)
    fix = (
        "Run `buildkit doctor`. If it finds nothing, report the log with `buildkit doctor --json`."
    )
    return StepError(f"Could not {what} (exit status {status}).", fix, details=details)


def explain_installer(what: str, status: int, output: str) -> StepError:
    """A connection that pip retried is the cause only if it then saw no version at all."""
    if full_disk.is_the_cause(output):
        return full_disk.error(what, output)
    if not _SAW_NOTHING.search(output):
        output = _PIPS_RETRIES.sub("", output)
    if known := known_cause(output, (*_EXHAUSTION, *_OF_INSTALLERS)):
        details = lines_that_matter(output)
        return StepError(f"Could not {what}: {known[0]}.", known[1], details=details)
    if "does not provide upload-time metadata" in output:
        return UndatedIndex(
            f"Could not {what}: pip's cooldown needs upload times, and an index gives none.",
            "Use a mirror that gives them, or unset pip's uploaded-prior-to.",
            output,
        )
    if _NO_SOLUTION.search(output):
        return Unresolvable(
            f"Could not {what}: a package is not on offer, or the versions conflict.",
            "Add the package to the wheelhouse or mirror, or loosen your constraints or cooldown. "
            "--minimal leaves out the optional packages.",
            output,
        )
    return explain(what, status, output)
