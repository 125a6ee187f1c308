"""What the builds of other projects get from us: the target graph and the CI matrix."""
