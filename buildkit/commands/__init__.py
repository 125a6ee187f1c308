"""One module for each subcommand, named after it. Those with an underscore are shared by several.

A module gives `add_arguments(parser)` and `run(arguments) -> int`. Only the one that is asked for
is imported, which keeps the quick commands quick.
"""

COMMANDS = {
    "install": "probe, plan, install, build, package and verify",
    "plan": "say what an install would do, and why; change nothing",
    "doctor": "check this machine, with a fix for each fault",
    "build": "compile and install the delegate for the packages already installed",
    "verify": "export a model, run it on the delegate and compare it with eager PyTorch",
    "env": "print the toolkit and compiler that the install chose, for a shell or for CMake",
    "uninstall": "remove the delegate from an environment",
    "wheel": "build and audit the delegate's wheel, for this machine or another",
    "wheelhouse": "collect all that an offline install needs",
    "export": "export a model, by its name or its file, into a folder",
    "run": "time an exported program, or stream its text",
    "chat": "hold a conversation with an exported language model",
    "serve": "serve an exported language or speech model through OpenAI's API",
    "check": "say whether a program can run here, without running it",
    "bundle": "make a folder that runs a program with no Python",
    "audit": "check a wheel's libraries, run paths, symbols and architectures",
    "init": "write a project with a custom operator, which builds with buildkit",
    "graph": "print the native targets, their dependencies and their visibility",
    "ci-matrix": "print the CI matrix that the compatibility table allows",
}
