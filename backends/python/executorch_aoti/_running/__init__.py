"""Running a folder that `buildkit export` wrote. Nothing in this package needs torch."""
