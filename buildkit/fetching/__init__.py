"""Resolves packages with pip or uv, and brings them and the build's tools to this disk."""
