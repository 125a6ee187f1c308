"""A program and an installed delegate, together: whether it can run, and all that it needs."""
