"""Calls the backend's build hook (PEP 517) with the target's Python, in the project's folder."""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    sys.path[:0] = job["path"]
    from scikit_build_core import build

    hook = build.build_editable if job["editable"] else build.build_wheel
    hook(job["output"], job["settings"])
