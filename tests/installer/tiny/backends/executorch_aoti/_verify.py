"""Passes only if the library imports, which holds it to the installed torch and executorch."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

gates = Path(os.environ["GATES"])
with (gates / "reached").open("a") as reached:
    print("verify", file=reached)
while (gates / "hold-verify").exists():
    time.sleep(0.05)
if "--keep" in sys.argv:  # a real program stands in for an export
    import torch  # noqa: F401 (an export needs it)

    shutil.unpack_archive(os.environ["SAMPLE"], sys.argv[sys.argv.index("--keep") + 1])
if "--program" in sys.argv:
    Path(sys.argv[sys.argv.index("--program") + 1], "model.pte").stat()
print(json.dumps({"ok": True, "device": "cpu", "backend": "Tiny", "error": 0.0, "tolerance": 1e-4}))
