"""Reads native binaries and their GPU code without loading them, and finds their libraries."""
