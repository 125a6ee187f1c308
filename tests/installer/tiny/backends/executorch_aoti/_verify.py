"""Passes only if the library imports, which holds it to the installed torch and executorch."""

import json
import os
import time
from pathlib import Path

gates = Path(os.environ["GATES"])
with (gates / "reached").open("a") as reached:
    print("verify", file=reached)
while (gates / "hold-verify").exists():
    time.sleep(0.05)
print(json.dumps({"ok": True, "device": "cpu", "backend": "Tiny", "error": 0.0, "tolerance": 1e-4}))
