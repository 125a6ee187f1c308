"""Many clients of one `buildkit serve`, some of which hang up. Exits 1 if an answer is wrong.

Each client has a question of its own, whose answer is known from asking it alone.
"""

import argparse
import collections
import concurrent.futures
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import openai

ANSWER_TOKENS, HANGING_UP, SAMPLES = 12, 0.3, 10


def ask(client: openai.OpenAI, number: int, pieces: int | None = None) -> str:
    """It hangs up after so many `pieces`."""
    question = f"Count up from {100 + 7 * number}."
    with client.chat.completions.create(
        model=client.models.list().data[0].id,
        messages=[{"role": "user", "content": question}],
        max_tokens=ANSWER_TOKENS,
        temperature=0,
        stream=True,
    ) as stream:
        taken = zip(range(pieces or sys.maxsize), stream, strict=False)
        return "".join(event.choices[0].delta.content or "" for _, event in taken)


def keep_asking(client: openai.OpenAI, number: int, expected: str, end: float) -> list[str]:
    chance, outcomes = random.Random(number), []
    while time.monotonic() < end:
        if chance.random() < HANGING_UP:
            is_right = expected.startswith(ask(client, number, chance.randint(1, 4)))
            outcomes.append("hung up" if is_right else "wrong")
        else:
            outcomes.append("right" if ask(client, number) == expected else "wrong")
    return outcomes


def worker_megabytes(command: int) -> float:
    """Of the command and the processes that it started."""
    children = Path(f"/proc/{command}/task/{command}/children").read_text().split()
    statuses = (Path(f"/proc/{each}/status").read_text() for each in (command, *children))
    return sum(int(re.findall(r"VmRSS:\s+(\d+)", each)[0]) for each in statuses) / 1e3


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serve_soak", description=__doc__)
    parser.add_argument("folder", help="an exported chat model")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=int, default=300)
    options = parser.parse_args()
    command = [sys.executable, "-m", "buildkit", "serve", options.folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            client = openai.OpenAI(base_url=server.stdout.readline().split()[-1], api_key="none")
            alone = [ask(client, number) for number in range(options.clients)]
            print(f"{len(set(alone))} different answers among {options.clients} clients")
            end = time.monotonic() + options.seconds
            with concurrent.futures.ThreadPoolExecutor(options.clients) as pool:
                jobs = [pool.submit(keep_asking, client, *each, end) for each in enumerate(alone)]
                for _ in range(SAMPLES):
                    time.sleep(options.seconds / SAMPLES)
                    print(f"{worker_megabytes(server.pid):,.0f} MB", flush=True)
        finally:
            server.terminate()
    counts = collections.Counter(outcome for job in jobs for outcome in job.result())
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main())
