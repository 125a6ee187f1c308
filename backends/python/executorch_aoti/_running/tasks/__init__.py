"""Whole tasks: from a text, an image or a sound to a result, with no torch."""
