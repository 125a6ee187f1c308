"""Tokens a second through Generator and the server, on seeded weights of a real model's shape.

`export NAME...` writes and verifies the folders, which can be done side by side. `time NAME...`
takes turns. With --llama-cpp, both do the same for llama.cpp. `profile NAME...` shows what each
kernel adds to a token's time on a GPU.
"""

import argparse
import concurrent.futures
import functools
import json
import re
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import executorch_aoti
import numpy

ANSWER, ROUNDS, CLIENTS, CACHE = 128, 3, 32, 32768
SERVED_PROMPT, SERVED_ANSWER = 32, 512
SAMPLED = {"temperature": 0.8, "top_p": 0.9, "top_k": 50}
# Seeded weights copy nothing, so a bias decides how often a guess is right.
REPEATING = {"logit_bias": {300: 100}}
MISLEADING = {"logit_bias": dict.fromkeys(range(300, 316), 100), "temperature": 2, "seed": 0}


def export(name: str, folder: Path, options: argparse.Namespace) -> None:
    import torch

    from benchmarks import generation_models

    shape, _, scheme = name.partition("-")
    with torch.device(options.device):
        model, companion = generation_models.build(shape, options.layers)
    if options.device == "cpu":
        model.float()
    model.name_or_path = str(folder / "source")
    companion.save_pretrained(model.name_or_path)
    executorch_aoti.export_pretrained(model, folder, device=options.device, quantize=scheme or None)
    if options.llama_cpp:
        from benchmarks import llama_cpp

        llama_cpp.write(model, folder / "source", options.llama_cpp, scheme == "int4")


def prompt_of(length: int) -> list[int]:
    return numpy.random.default_rng().integers(2, 40000, length).tolist()


def median_of(measure: Callable[[], float]) -> float:
    """After two rounds that choose kernels and capture graphs."""
    return statistics.median([measure() for _ in range(2 + ROUNDS)][2:])


def decoding(generator: executorch_aoti.Generator, prompt: list[int], **options: Any) -> float:
    answer = generator.complete(prompt, max_tokens=ANSWER + 1, **options)
    answer.step()
    before = time.perf_counter()
    list(answer)
    return (len(answer.tokens) - 1) / (time.perf_counter() - before)


def reading(generator: executorch_aoti.Generator, length: int) -> float:
    prompt, before = prompt_of(length), time.perf_counter()
    generator.complete(prompt, max_tokens=2).step()
    return length / (time.perf_counter() - before)


def alone(folder: Path, lengths: list[int], threads: int, is_brief: bool) -> dict[str, float]:
    plain, guessing = (
        executorch_aoti.Generator(folder, max_length=CACHE, speculate=each, threads=threads)
        for each in (False, True)
    )
    short = prompt_of(lengths[0])
    ways = {f"prompt of {n}": functools.partial(reading, plain, n) for n in lengths}
    ways |= {f"decoding at {n}": functools.partial(decoding, plain, prompt_of(n)) for n in lengths}
    if is_brief:
        return {name: median_of(way) for name, way in ways.items()}
    ways["sampled"] = functools.partial(decoding, plain, short, **SAMPLED)
    for name, options in {"repeating": REPEATING, "misleading": MISLEADING}.items():
        ways[name] = functools.partial(decoding, plain, short, **options)
        ways[f"{name}, with guesses"] = functools.partial(decoding, guessing, short, **options)
    return {name: median_of(way) for name, way in ways.items()}


def profile(folder: Path, lengths: list[int]) -> None:
    from benchmarks import kernel_times

    generator = executorch_aoti.Generator(folder, max_length=CACHE, speculate=False)
    for prompt in map(prompt_of, lengths):
        decoding(generator, prompt)
        answer = generator.complete(prompt, max_tokens=ANSWER + 1)
        answer.step()
        print(f"{folder.name} after {len(prompt)} tokens, in microseconds a token:")
        for name, time_taken in kernel_times.of(functools.partial(list, answer)).most_common(8):
            print(f"{time_taken / ANSWER:9.1f}  {name}")


def served(folder: Path) -> dict[str, float]:
    """Whole replies, with their prompts. They are sampled, so that nothing is guessed."""
    command = [sys.executable, "-m", "buildkit", "serve", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        (url,) = re.findall(r"http://\S+", server.stdout.readline())

        def ask(_: int) -> int:
            body = {"prompt": prompt_of(SERVED_PROMPT), "max_tokens": SERVED_ANSWER, **SAMPLED}
            request = urllib.request.Request(
                f"{url}/completions",
                json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            with urllib.request.urlopen(request) as reply:
                return int(json.load(reply)["usage"]["completion_tokens"])

        def rate(clients: int) -> float:
            before = time.perf_counter()
            with concurrent.futures.ThreadPoolExecutor(clients) as pool:
                return sum(pool.map(ask, range(clients))) / (time.perf_counter() - before)

        try:
            return {f"served to {n}": [rate(n), rate(n)][1] for n in (1, CLIENTS)}
        finally:
            server.terminate()


def measure(folder: Path, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    found = {"ours": alone(folder, options.lengths, options.threads, options.brief)}
    if options.server:
        found["ours"] |= served(folder)
    if options.llama_cpp:
        from benchmarks import llama_cpp

        how = options.lengths, ANSWER, options.threads
        found["llama.cpp"] = llama_cpp.rates(folder / "source", options.llama_cpp, *how)
    return {who: {name: round(rate) for name, rate in own.items()} for who, own in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation", description=__doc__)
    parser.add_argument("job", choices=["export", "time", "profile"])
    parser.add_argument(
        "names", nargs="+", help="of generation_models.py; each may end in -int4, -int8 or -fp8"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--layers", type=int, help="fewer than the model has")
    parser.add_argument("--lengths", type=int, nargs="+", default=[512, 8192], help="of prompts")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--brief", action="store_true", help="only what llama.cpp is timed on")
    parser.add_argument("--server", action="store_true", help="time the server too")
    parser.add_argument("--llama-cpp", type=Path, metavar="DIR", help="where llama-bench is")
    parser.add_argument("--folder", type=Path, default=Path("out/generation"))
    options = parser.parse_args()
    for name in options.names:
        if options.job == "export":
            export(name, options.folder / name, options)
        elif options.job == "profile":
            profile(options.folder / name, options.lengths)
        else:
            print(
                json.dumps({"model": name, **measure(options.folder / name, options)}), flush=True
            )


if __name__ == "__main__":
    main()
