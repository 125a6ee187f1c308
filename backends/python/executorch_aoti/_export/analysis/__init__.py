"""Stage 2: what a model demands of its inputs and of its GPU. Nothing here changes a graph."""
