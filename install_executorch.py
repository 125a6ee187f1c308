#!/usr/bin/env python3
"""Installs ExecuTorch with a delegate built for this machine, and verifies it. See --help."""

import sys

if __name__ == "__main__":
    import buildkit  # refuses a Python that is too old, before any newer syntax is read

    buildkit.require_supported_python()
    from buildkit.bootstrap import main

    sys.exit(main(["install"] + sys.argv[1:]))
