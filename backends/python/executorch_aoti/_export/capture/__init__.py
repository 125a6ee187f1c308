"""Stage 1: from a model, or from a partition, to a plain ATen module."""
