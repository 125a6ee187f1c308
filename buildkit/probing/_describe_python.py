"""Prints facts about the Python that runs it, as JSON. Any Python 3 can run it."""

import json
import os
import struct
import sys
import sysconfig

if __name__ == "__main__":
    paths = sysconfig.get_paths()
    managed = os.path.exists(os.path.join(paths["stdlib"], "EXTERNALLY-MANAGED"))
    facts = {
        "version": ".".join(map(str, sys.version_info[:3])),
        "implementation": sys.implementation.name,
        "bits": struct.calcsize("P") * 8,
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "has_headers": os.path.exists(os.path.join(paths["include"], "Python.h")),
        "externally_managed": managed and sys.prefix == sys.base_prefix,
        "site_packages": paths["platlib"],
        "path": sys.path,
    }
    print("\nbuildkit:" + json.dumps(facts))
