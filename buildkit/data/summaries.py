"""A machine or a plan in one line."""

from buildkit.data.facts import Machine
from buildkit.data.plan import Plan


def describe_machine(machine: Machine) -> str:
    driver = machine.driver
    gpus = ", ".join(dict.fromkeys(gpu.name for gpu in driver.visible_gpus))
    gpus = gpus or ("no GPU" if driver.state in ("working", "absent") else f"driver {driver.state}")
    toolkits = ", ".join(dict.fromkeys(each.version for each in machine.toolkits if each.version))
    toolkits = f"CUDA {toolkits}" if toolkits else "no CUDA toolkit"
    return f"{machine.system.platform}, Python {machine.python.version}, {gpus}, {toolkits}"


def describe_pair(plan: Plan) -> str:
    torch = plan.torch and f"torch {plan.torch.version or 'nightly'} ({plan.torch.variant})"
    return f"{torch or 'no torch'}, executorch {plan.executorch.version or 'nightly'}"


def describe_plan(plan: Plan) -> str:
    parts = [
        describe_pair(plan),
        f"CUDA {plan.cuda.version}" if plan.cuda else "host only",
    ]
    parts += [f"{plan.compiler.family} {plan.compiler.version}"] if plan.compiler else []
    return ", ".join([*parts, *["a prebuilt delegate"] * bool(plan.delegate)])


def describe_targets(plan: Plan) -> str:
    if plan.cuda is None:
        return "the host delegate"
    return f"the host delegate, and CUDA for sm_{', sm_'.join(plan.cuda.architectures)}"
