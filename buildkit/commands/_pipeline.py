"""What the commands that build share: running the steps, and the closing summary."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.base import console, locations
from buildkit.base.errors import UsageError
from buildkit.base.invocation import nearby, quoted
from buildkit.commands import _flags as flags
from buildkit.data import summaries
from buildkit.data.facts import Machine
from buildkit.data.options import Options
from buildkit.installing.pipeline import Outcome, install
from buildkit.installing.verify import describe, describe_cuda_not_run
from buildkit.jobs import workspace
from buildkit.jobs.progress import Progress, duration
from buildkit.jobs.runner import Runner
from buildkit.planning import prerequisites
from buildkit.planning.intent import why_no_export
from buildkit.planning.prebuilt import why_no_gpu_sample
from buildkit.probing.python import probe_python, target_prefix
from buildkit.surveying import survey

if TYPE_CHECKING:
    from buildkit.installing.portable import Built


def _activation(prefix: Path) -> list[str]:
    if str(prefix) in (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")):
        return []
    shown = nearby(prefix)
    if (prefix / "conda-meta").is_dir():
        return [f"conda activate {quoted(prefix)}"]
    if os.name == "nt":
        return [quoted(shown / "Scripts/activate")]
    return [f"source {quoted(shown / 'bin/activate')}"]


def _next_commands(outcome: Outcome) -> list[str]:
    prefix = Path(outcome.plan.environment)
    activation = _activation(prefix)
    if outcome.verified is None:
        return [*activation, "buildkit verify --program DIR   # a program exported on Linux"]
    if outcome.plan.torch is None:
        return [*activation, "buildkit run DIR   # the folder of an exported model"]
    if "transformers" in probe_python(prefix).packages:
        return [
            *activation,
            "buildkit export hf:HuggingFaceTB/SmolLM2-135M-Instruct out",
            'buildkit run out --prompt "Why is the sky blue?"',
        ]
    return [*activation, 'python -c "import executorch_aoti; help(executorch_aoti.export)"']


def _why_not_on_gpu(outcome: Outcome, options: Options) -> str:
    driver, record = outcome.machine.driver, outcome.machine.python.delegate
    if not driver.visible_gpus:
        return "there is no GPU to use"
    if options.program:
        return "that program is for the host"
    exports = outcome.plan.torch and outcome.machine.system.os == "linux"
    return str(
        why_no_export(driver) if exports or not record else why_no_gpu_sample(record, driver)
    )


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
        say(f"{describe(outcome.verified)}.", label=label, style="green")
    else:
        say(
            "the delegate imports, but no model was run: none can be exported here, and its wheel "
            "carries none.",
            label="Not verified: ",
            style="yellow",
        )
    if cuda and outcome.verified and outcome.verified["device"] != "cuda":
        note = describe_cuda_not_run(outcome.verified, _why_not_on_gpu(outcome, options))
        say(note, label="Note: ", style="yellow")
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
        console.report_json(outcome.plan.to_document() | result)
    return 0


def build_wheel(
    folder: Path, options: Options, target: Machine | None, progress: Progress
) -> "Built":
    """For `target`, or else for this machine or the architectures that the options name."""
    from buildkit.installing import portable  # slow to import, and a repeat install needs neither
    from buildkit.surveying import targets

    with progress.step("plan") as step:
        machine, options = targets.for_a_wheel(options, target)
        if not (plan := survey.settled_plan(machine, options)):
            machine, plan = survey.plan_with_indexes(machine, options)
        prerequisites.check_disks(machine, plan)
        step.outcome = summaries.describe_plan(plan)
    for warning in plan.warnings:
        progress.say(warning, label="note: ", style="yellow")
    other = target.system if target else None
    built = portable.build(folder, machine, plan, options, Runner(progress), other)
    size = built.wheel.stat().st_size / 1e6
    progress.say(f"{nearby(built.wheel)} ({size:.0f} MB)", label="Built: ", style="green")
    if built.no_gpu_sample:
        text = f"it carries no program for the GPU, as {built.no_gpu_sample}."
        progress.say(f"{text} A runtime install will not run CUDA.", label="Note: ", style="yellow")
    elif plan.cuda:
        text = "CUDA was not run. A runtime install runs the wheel's own program on its GPU."
        progress.say(text, label="Note: ", style="yellow")
    return built


def _megabytes(folder: Path) -> float:
    return sum(file.lstat().st_size for file in folder.rglob("*")) / 1e6


def clean(arguments: argparse.Namespace) -> int:
    stream = flags.report_stream(arguments)
    if arguments.dry_run:
        removed = workspace.disposable()
        lines = [f"Would remove {each} ({_megabytes(each):.0f} MB)" for each in removed]
        console.say("\n".join(lines) or "There is nothing to remove.", stream)
    else:
        removed = workspace.clean(Runner(Progress(stream)))
        console.say(f"Removed buildkit's files from {locations.cache_root()}.", stream)
    if arguments.json:
        listed = list(map(str, removed))
        console.show_json({"format": 1, "dry_run": arguments.dry_run, "removed": listed})
    return 0
