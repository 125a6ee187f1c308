"""Times an install: cold, repeated, and into a second environment; also `plan` and `doctor`.

    python benchmarks/install_times.py [FLAG...]

The flags go to the installer. It works in a new folder under build/, with an empty buildkit cache
and no compiler cache, and compiles for one architecture. pip and uv keep their own caches.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
sys.path.insert(0, str(ROOT))

from buildkit.base import locations  # noqa: E402

FLAGS = ["--minimal", *sys.argv[1:]]


def timed(*command: str | Path) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - started, done.stdout


def buildkit(command: str, env: Path, *flags: str) -> tuple[float, str]:
    return timed(sys.executable, "-m", "buildkit", command, "--env", env, "--json", *FLAGS, *flags)


def median(command: str, env: Path, *flags: str) -> float:
    return statistics.median(buildkit(command, env, *flags)[0] for _ in range(7))


def bare(env: Path, first: Path, pages: list[str], requirements: list[str]) -> tuple[float, float]:
    """The same packages with pip or uv alone, from the same sources; then verify alone."""
    settings = json.loads(buildkit("doctor", first, "--offline")[1])["installers"]
    timed(sys.executable, "-m", "venv", "--without-pip", env)
    python = str(locations.interpreter(env))
    if settings["uv"]:
        command = [settings["uv"], "pip", "install", "--python", python]
        if settings["configured_by"] == "pip":
            command += ["--index-url", settings["index_url"], "--index-strategy=unsafe-best-match"]
            command += [f"--extra-index-url={url}" for url in settings["extra_index_urls"]]
            pages = pages + settings["find_links"]
    else:
        command = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    (backend,) = locations.cache("backends").glob("*/*.whl")
    links = [f"--find-links={page}" for page in pages]
    installing, _ = timed(*command, *links, *requirements, backend)
    return installing, timed(sys.executable, "-m", "buildkit", "verify", "--env", env)[0]


def measure(work: Path) -> dict[str, float]:
    first = work / "first"
    seconds, printed = buildkit("install", first)
    cold = json.loads(printed)
    print(f"{' '.join(cold['requirements'][:2])}, with {cold['installer']}, {os.cpu_count()} cores")
    rows = {"first install": seconds}
    rows |= {f"  {step}": each for step, each in cold["seconds"].items()}
    rows["repeat install, median"] = median("install", first)
    rows["plan --offline, median"] = median("plan", work / "none", "--offline")
    rows["doctor, median"] = median("doctor", first)

    rows["second environment"], printed = buildkit("install", work / "second")
    rows |= {f"  {step} ": each for step, each in json.loads(printed)["seconds"].items()}
    shutil.rmtree(work / "second")
    installing, verifying = bare(work / "bare", first, cold["pages"], cold["requirements"])
    return rows | {"bare package install": installing, "verify alone": verifying}


def main() -> None:
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as work:
        os.environ["BUILDKIT_CACHE_DIR"] = str(Path(work, "cache"))
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "9.0")
        os.environ["CMAKE_CXX_COMPILER_LAUNCHER"] = ""
        rows = measure(Path(work))
    for name, seconds in rows.items():
        print(f"{name:<28}{seconds:8.2f} s")
    floor = rows["bare package install"] + rows["verify alone"]
    print(f"{'second environment / those':<28}{rows['second environment'] / floor:8.2f}")


if __name__ == "__main__":
    main()
