"""Compare exported programs with eager PyTorch, at length. Exits 1 on any wrong answer or crash."""

import argparse
import collections
import concurrent.futures
import faulthandler
import functools
import io
import json
import logging
import multiprocessing
import os
import re
import sys
import traceback
import warnings
from pathlib import Path

import torch

from tests.differential import networks, partitioned, programs, samples
from tests.differential.verdicts import CRASHED, FAILURES, MATCHED, NOT_TRACED, RAW_ERROR

NAMES_IN_AN_EXPORT = 16
DTYPES = ("float32", "bfloat16", "float16", "float64", "int64", "int32", "uint8", "bool")
# Each with the number that share an export, and the number in a whole run.
GENERATORS = {
    "programs": (programs.verdicts, 50, 2000),
    "networks": (networks.verdicts, 12, 240),
    "partitioned": (partitioned.verdicts, 4, 120),
}
RESULTS = Path(__file__).with_name("results")


def work(sender, function, arguments):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    faulthandler.enable()
    sys.stderr = io.StringIO()  # torch prints the graph of each trace that fails.
    torch.set_num_threads(1)
    torch._inductor.config.compile_threads = 1
    try:
        sender.send(function(*arguments))
    except Exception:
        sender.send((RAW_ERROR, traceback.format_exc()))


def apart(context, function, *arguments):
    """Verdicts by name, from a process of its own. If that fails, one verdict for them all."""
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=work, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        process.join()
        return CRASHED, f"exit code {process.exitcode}"
    finally:
        process.join()


def judge_generated(context, options, seed):
    found = apart(context, GENERATORS[options.kind][0], seed, options.together, options.device)
    return found if isinstance(found, dict) else {f"{seed}/all": found}


def judge_samples(context, options, names):
    arguments = options.kind, names, options.samples, options.device, getattr(torch, options.dtype)
    found = apart(context, samples.verdicts, *arguments)
    if isinstance(found, dict):
        return found
    if len(names) == 1:
        return {f"{names[0]}/all": found}
    first, second = names[: len(names) // 2], names[len(names) // 2 :]
    return judge_samples(context, options, first) | judge_samples(context, options, second)


def record(options, found):
    """The number of each verdict, by operator, layer or export. Those not run keep theirs."""
    dtype = "" if options.dtype == DTYPES[0] else f"-{options.dtype}"
    path = RESULTS / f"{options.kind}-{options.device}{dtype}.json"
    new = collections.defaultdict(collections.Counter)
    for name, (verdict, _) in found.items():
        new[name.partition("/")[0]][verdict] += 1
    old = json.loads(path.read_text()) if path.exists() else {}
    counts = (old["counts"] if old.get("torch") == torch.__version__ else {}) | new
    rows = ",\n".join(f"{json.dumps(name)}: {json.dumps(counts[name])}" for name in sorted(counts))
    path.write_text(f'{{"torch": "{torch.__version__}", "counts": {{\n{rows}\n}}}}\n')


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.differential.run", description=__doc__)
    parser.add_argument("kind", choices=[*GENERATORS, "operators", "layers"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--count", type=int, help="of programs or networks")
    parser.add_argument("--together", type=int, help="of those, in one export")
    parser.add_argument("--seed", type=int, default=0, help="of the first export of them")
    parser.add_argument("--samples", type=int, default=3, help="the most of each operator or layer")
    parser.add_argument("--dtype", choices=DTYPES, default=DTYPES[0], help="of those samples")
    parser.add_argument("--only", default="", help="a pattern for their names")
    parser.add_argument("--every", type=int, default=1, help="take only every so many of them")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--record", action="store_true", help="update results/, for the docs")
    return parser.parse_args()


def main():
    options = parse_options()
    context = multiprocessing.get_context("forkserver" if options.device == "cpu" else "spawn")
    preloaded = [
        "tests.differential.samples",
        "executorch_aoti._export",
        "torch._inductor.compile_fx",
    ]
    if options.kind in GENERATORS:
        judge, (_, together, count) = judge_generated, GENERATORS[options.kind]
        options.together, options.count = options.together or together, options.count or count
        batches = range(options.seed, options.seed + -(-options.count // options.together))
    else:
        preloaded.append("torch.testing._internal.common_methods_invocations")
        known = samples.database(options.kind, getattr(torch, options.dtype))
        names = [name for name in known if re.search(options.only, name)]
        judge, names = judge_samples, names[:: options.every]
        batches = [
            names[i : i + NAMES_IN_AN_EXPORT] for i in range(0, len(names), NAMES_IN_AN_EXPORT)
        ]
    context.set_forkserver_preload(preloaded)

    found = {}
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        jobs = [pool.submit(functools.partial(judge, context, options), each) for each in batches]
        for job in concurrent.futures.as_completed(jobs):
            found |= job.result()
            if options.record:
                record(options, found)
            for name, (verdict, detail) in job.result().items():
                if verdict not in (MATCHED, NOT_TRACED):
                    print(f"{verdict}: {name}: {detail}", flush=True)
    counts = collections.Counter(verdict for verdict, _ in found.values())
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return any(counts[verdict] for verdict in FAILURES)


if __name__ == "__main__":
    sys.exit(main())
