"""The engine beside a model's own step, on seeded weights of a real model's shape.

`export NAME...` writes the folders, which can be done side by side. `time NAME...` takes turns.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import executorch_aoti
import numpy
import torch
import transformers

from benchmarks import generation_models

PROMPT, ANSWER, ROUNDS, CLIENTS = 128, 256, 5, 32
LONG_PROMPT = 768


def export(name: str, folder: Path, device: str, layers: int | None) -> None:
    shape, _, scheme = name.partition("-")
    with torch.device(device):
        model, companion = generation_models.build(shape, layers)
    model.name_or_path = str(folder / "source")
    companion.save_pretrained(model.name_or_path)
    executorch_aoti.export_pretrained(model, folder, device=device, quantize=scheme or None)


def own_step_seconds(module: executorch_aoti.Module) -> float:
    """Calls are queued with their inputs in place, so that the host is no part of the time."""
    device = module.device
    step = module.method("decode" if "decode" in module.methods else "forward")
    tokens = torch.ones(1, PROMPT, dtype=torch.long, device=device)
    positions = torch.arange(PROMPT + ANSWER, device=device)
    token, position = tokens[:, :1], positions[PROMPT : PROMPT + 1].clone() - 1
    module(tokens, positions[:PROMPT])
    before = time.perf_counter()
    for _ in range(ANSWER):
        last = step.queue(token, position.add_(1))
    last.wait()
    return (time.perf_counter() - before) / ANSWER


def prompts(count: int, length: int) -> Any:
    return numpy.random.default_rng().integers(2, 250, (count, length)).tolist()


def token_seconds(generator: executorch_aoti.Generator, clients: int, **sampling: Any) -> float:
    """From when each has its first token."""
    asked = (
        generator.complete(p, max_tokens=ANSWER + 1, **sampling) for p in prompts(clients, PROMPT)
    )
    answers = list(asked)
    before = time.perf_counter()
    for index in range(ANSWER + 1):
        for answer in answers:
            answer.step()
        before = before if index or clients > 1 else time.perf_counter()
    return (time.perf_counter() - before) / ANSWER / clients


def prompt_seconds(generator: executorch_aoti.Generator) -> float:
    before = time.perf_counter()
    list(generator.complete(prompts(1, LONG_PROMPT)[0], max_tokens=1))
    return (time.perf_counter() - before) / LONG_PROMPT


def measure(folder: Path) -> dict[str, float]:
    generator = executorch_aoti.Generator(folder)
    ways = {
        "own step, ms": lambda: own_step_seconds(generator.module),
        "greedy token, ms": lambda: token_seconds(generator, 1),
        "sampled token, ms": lambda: token_seconds(
            generator, 1, temperature=0.8, top_p=0.9, top_k=50
        ),
        f"token of {CLIENTS} answers with their prompts, ms": lambda: token_seconds(
            generator, CLIENTS
        ),
        "token of a prompt, ms": lambda: prompt_seconds(generator),
    }
    _, *rounds = ({name: way() for name, way in ways.items()} for _ in range(ROUNDS + 1))
    times = {name: 1e3 * statistics.median(each[name] for each in rounds) for name in ways}
    return {"weights, MB": (folder / "model.ptd").stat().st_size / 1e6, **times}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation", description=__doc__)
    parser.add_argument("job", choices=["export", "time"])
    shapes = ", ".join(generation_models.SHAPES)
    parser.add_argument("names", nargs="+", help=f"{shapes}; each may end in -int4, -int8 or -fp8")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--layers", type=int, help="fewer than the model has")
    parser.add_argument("--folder", type=Path, default=Path("out/generation"))
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    for name in options.names:
        if options.job == "export":
            export(name, options.folder / name, options.device, options.layers)
        else:
            found = {key: round(value, 4) for key, value in measure(options.folder / name).items()}
            print(json.dumps({"model": name, **found}), flush=True)


if __name__ == "__main__":
    main()
