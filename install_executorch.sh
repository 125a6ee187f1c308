#!/bin/sh
# Runs install_executorch.py with $PYTHON_EXECUTABLE, or else the Python on PATH.
set -eu
python=${PYTHON_EXECUTABLE:-$(command -v python3 || echo python)}
exec "$python" "$(dirname -- "$0")/install_executorch.py" "$@"
