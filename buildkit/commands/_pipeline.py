"""What `install` and `build` share: running the steps, and the closing summary."""

import argparse
import os
from pathlib import Path

from buildkit.base import console, locations
from buildkit.base.errors import UsageError
from buildkit.base.invocation import COMMAND, quoted
from buildkit.commands import _flags as flags
from buildkit.data.options import Options
from buildkit.installing.pipeline import Outcome, install
from buildkit.installing.verify import describe
from buildkit.jobs import workspace
from buildkit.jobs.progress import Progress, duration
from buildkit.jobs.runner import Runner
from buildkit.probing.python import probe_python, target_prefix


def _nearby(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _activation(prefix: Path) -> list[str]:
    if str(prefix) in (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")):
        return []
    shown = _nearby(prefix)
    if (prefix / "conda-meta").is_dir():
        return [f"conda activate {quoted(prefix)}"]
    if os.name == "nt":
        return [quoted(shown / "Scripts/activate")]
    return [f"source {quoted(shown / 'bin/activate')}"]


def _next_commands(outcome: Outcome) -> list[str]:
    prefix = Path(outcome.plan.environment)
    activation = _activation(prefix)
    if outcome.verified is None:
        return [*activation, f"{COMMAND} verify --program DIR   # a program exported on Linux"]
    example = locations.source_root() / "examples/minilm.py"
    if example.is_file() and "transformers" in probe_python(prefix).packages:
        return [*activation, f"python {quoted(_nearby(example))}"]
    return [*activation, 'python -c "import executorch_aoti; help(executorch_aoti.export)"']


def _summarise(outcome: Outcome, options: Options, progress: Progress) -> None:
    say, cuda = progress.say, outcome.plan.cuda
    say()
    if not options.compiles or options.keep_packages:
        what = "delegate is" if options.compiles else "packages are"
        rest = (
            "`buildkit verify` runs a model"
            if options.compiles
            else "`buildkit build` compiles the delegate"
        )
        say(f"The {what} installed in {outcome.plan.environment}; {rest}.")
        return
    if not outcome.changed:
        say("Nothing has changed since the last install.")
    if outcome.verified:
        label = "Verified: " if outcome.changed else "Verified then: "
        say(f"{describe(dict(outcome.verified))}.", label=label, style="green")
    else:
        say(
            "no model was run, as Windows cannot export one.",
            label="Not verified: ",
            style="yellow",
        )
    if cuda and outcome.verified and outcome.verified["device"] != "cuda":
        say(
            "the CUDA libraries are built and installed, but were not run: there is no GPU to use.",
            label="Note: ",
            style="yellow",
        )
    say(f"Took {duration(progress.seconds)}. Log: {progress.log.path}")
    say("\n  ".join(["\nNext:", *_next_commands(outcome)]))


def carry_out(arguments: argparse.Namespace, options: Options) -> int:
    if options.editable and not locations.is_checkout():
        raise UsageError(
            "--editable needs a checkout.", "Run install_executorch.py -e from a clone."
        )
    progress = Progress(flags.report_stream(arguments), verbose=arguments.verbose)
    outcome = install(target_prefix(options.env), options, progress)
    _summarise(outcome, options, progress)
    if arguments.json:
        result = {
            "changed": outcome.changed,
            "verified": outcome.verified,
            "seconds": {step.name: round(step.seconds, 2) for step in progress.steps},
            "log": str(progress.log.path),
        }
        console.show_json(outcome.plan.to_document() | result)
    return 0


def clean(arguments: argparse.Namespace) -> int:
    stream = flags.report_stream(arguments)
    removed = workspace.clean(Runner(Progress(stream)))
    console.say(f"Removed buildkit's files from {locations.cache_root()}.", stream)
    if arguments.json:
        console.show_json({"format": 1, "removed": list(map(str, removed))})
    return 0
