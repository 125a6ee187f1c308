"""Export a tiny model of each causal architecture, and compare its answers with `generate`'s.

Exits 1 if any is wrong, or crashes the exporter.
"""

import argparse
import collections
import concurrent.futures
import json
import logging
import os
import random
import re
import resource
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import executorch_aoti
import torch
import transformers
from executorch_aoti._errors import InternalError
from executorch_aoti._export.pipeline import STEPS
from executorch_aoti._sources import pretrained as by_name
from executorch_aoti._sources.recipe import Choices
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tests.backend import forks, pretrained
from tests.families import tiny

RIGHT, REHEARSED, REFUSED, NOT_BUILT = "right", "rehearsed", "refused", "not built"
WRONG, CRASHED = "wrong", "crashed"
RESULTS = Path(__file__).with_name("results.json")
LENGTH, ANSWERED, MOST_SECONDS = 300, 6, 300


def said(error):
    return " ".join(str(error).split())[:240]


def judge(model_type, device, compiles):
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    with mock.patch.object(STEPS, "warning") as warning:
        verdict, detail = _judge(model_type, device, compiles)
    rereads = verdict in (RIGHT, REHEARSED) and "read all its text" in str(warning.mock_calls)
    return verdict, "no cache" if rereads else detail


def _judge(model_type, device, compiles):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    prompts = [random.Random(count).choices(range(2, 200), k=count) for count in (270, 3, 30)]
    try:
        model = tiny.causal(model_type)
        model.generation_config = transformers.GenerationConfig(pad_token_id=1)
        expected = [pretrained.generated(model, each, ANSWERED) for each in prompts]
    except Exception as error:
        return NOT_BUILT, said(error)
    with tempfile.TemporaryDirectory() as folder:
        model.name_or_path = str(Path(folder, "tokenizer"))
        pretrained.tokenizer().save_pretrained(model.name_or_path)
        options = {"max_length": LENGTH, "text_only": True}
        try:
            if not compiles:
                with by_name.recipe_of(model, Choices(False, **options)) as made:
                    return REHEARSED, kind_of_cache(
                        made.arguments["constant_methods"]["get_generation_settings"]
                    )
            executorch_aoti.export_pretrained(model, folder, device=device, **options)
        except InternalError as error:
            return CRASHED, said(error.__cause__ or error)
        except executorch_aoti.Error as error:
            return REFUSED, said(error).replace(folder, "the folder")
        generator = executorch_aoti.Generator(folder, threads=1)
        answers = [generator.complete(each, max_tokens=ANSWERED) for each in prompts]
        if (tokens := [(list(each), each.tokens)[1] for each in answers]) != expected:
            return WRONG, f"{tokens}, not {expected}"
        return RIGHT, kind_of_cache(generator.module.method("get_generation_settings")()[0])


def kind_of_cache(settings):
    kinds = {"layer": "pages", "state": "recurrent state"}
    found = [text for line, text in kinds.items() if re.search(f"(?m)^{line} ", settings)]
    return " and ".join(found) or "one buffer"


def apart(model_type, options):
    try:
        return forks.call(judge, model_type, options.device, not options.no_compile)
    except Exception as error:
        return CRASHED, said(repr(error))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.families.run", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", default="", help="a pattern for the model types")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--no-compile", action="store_true", help="stop at the eager rehearsal")
    parser.add_argument("--record", type=Path, nargs="?", const=RESULTS, help="keep the verdicts")
    options = parser.parse_args()
    names = [name for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES if re.search(options.only, name)]
    kept = (
        json.loads(options.record.read_text()) if options.record and options.record.exists() else {}
    )
    counts = collections.Counter()
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        jobs = {pool.submit(apart, name, options): name for name in names}
        for job in concurrent.futures.as_completed(jobs):
            verdict, detail = job.result()
            counts[verdict] += 1
            print(f"{verdict}: {jobs[job]}: {detail}", flush=True)
            if options.record:
                kept[jobs[job]] = [verdict, detail, transformers.__version__]
                lines = (f"{json.dumps(name)}: {json.dumps(kept[name])}" for name in sorted(kept))
                options.record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return bool(counts[WRONG] or counts[CRASHED])


if __name__ == "__main__":
    sys.exit(main())
