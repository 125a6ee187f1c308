"""What leaves the machine that built it: wheels, programs, bundles, the graph and the CI matrix."""
