#!/usr/bin/env python3
"""Installs torch, executorch and their requirements, and compiles nothing.

It takes the flags of install_executorch.py; --example adds the examples' packages.
"""

import sys

import buildkit

TORCH_NIGHTLY_URL_BASE = buildkit.PYTORCH_INDEX + "/nightly"

if __name__ == "__main__":
    buildkit.require_supported_python()
    from buildkit.bootstrap import main

    flags = ["--requirements-only"] + [word for word in sys.argv[1:] if word != "--example"]
    sys.exit(main(["install"] + flags + ([] if "--example" in sys.argv else ["--minimal"])))
