import sys

from buildkit.bootstrap import main

sys.exit(main(sys.argv[1:]))
