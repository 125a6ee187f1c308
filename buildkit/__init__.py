"""Installs ExecuTorch with an AOTInductor delegate built for this machine.

The command line is the public interface; the modules of this package are not.
This file and the entry scripts keep to syntax that any Python can read.
"""

import sys

PYTORCH_INDEX = "https://download.pytorch.org/whl"


def require_supported_python():  # type: () -> None
    if sys.version_info >= (3, 10):
        return
    message = "buildkit needs Python 3.10 or later, and this is %d.%d." % sys.version_info[:2]
    fix = "Run it with a newer one, as in: python3.12 install_executorch.py"
    sys.stderr.write("error: %s\nfix: %s\n" % (message, fix))
    if "--json" in sys.argv:
        sys.stdout.write('{"error": {"message": "%s", "fix": "%s"}}\n' % (message, fix))
    sys.exit(3)
