"""Show that memory and descriptors stay flat, and that loading grows no faster than the weights.

python -m benchmarks.soak [--device cpu|cuda]
"""

import argparse
import concurrent.futures
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import executorch_aoti
import torch
from torch import nn

WIDTH = 1024
TABLE_ROWS = {"small": 8, "32 MiB": 8192, "320 MiB": 81920}
TOKENS = torch.arange(8)


def export(rows: int, folder: Path, device: str) -> Path:
    model = nn.Sequential(nn.Embedding(rows, WIDTH), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 16))
    return executorch_aoti.export(model, (TOKENS,), folder, device=device)


def host_mebibytes() -> float:
    """Anonymous memory: a mapped file's pages belong to the page cache."""
    found = re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", Path("/proc/self/status").read_text())
    return sum(map(int, found)) / 1024


def device_mebibytes(device: str) -> float:
    free, total = torch.cuda.mem_get_info() if device == "cuda" else (0, 0)
    return (total - free) / 2**20


def show(label: str, device: str, temporary: Path) -> None:
    print(
        f"{label:22} host {host_mebibytes():7.1f} MiB, device {device_mebibytes(device):7.1f} MiB, "
        f"{len(list(Path('/proc/self/fd').iterdir()))} descriptors, "
        f"{len(list(temporary.iterdir()))} entries in the temporary folder"
    )


def soak(path: Path, device: str) -> None:
    temporary = Path(tempfile.gettempdir())
    for count in range(1, 1001):
        module = executorch_aoti.load(path)
        for _ in range(3):
            module(TOKENS)
        if count in (10, 100, 1000):
            show(f"after {count} loads", device, temporary)
    for count in range(1, 100_001):
        module(TOKENS)
        if count in (1000, 100_000):
            show(f"after {count} calls", device, temporary)


def time_load(name: str, path: Path, device: str) -> None:
    host, on_device, start = host_mebibytes(), device_mebibytes(device), time.perf_counter()
    module = executorch_aoti.load(path)
    seconds = time.perf_counter() - start
    module(TOKENS)
    print(
        f"{name:8} loads in {1e3 * seconds:6.1f} ms, host {host_mebibytes() - host:+6.1f} MiB, "
        f"device {device_mebibytes(device) - on_device:+6.1f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    with tempfile.TemporaryDirectory() as scratch:
        spawn = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(len(TABLE_ROWS), spawn) as pool:
            exports = {
                name: pool.submit(export, rows, Path(scratch, str(rows)), device)
                for name, rows in TABLE_ROWS.items()
            }
        soak(exports["small"].result(), device)
        for name, path in exports.items():
            time_load(name, path.result(), device)


if __name__ == "__main__":
    main()
