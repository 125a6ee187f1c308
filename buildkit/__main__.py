import sys

import buildkit

if __name__ == "__main__":
    buildkit.require_supported_python()
    from buildkit.bootstrap import main

    sys.exit(main(sys.argv[1:]))
