"""Reads exported programs, a .pte and its .ptd, without running them."""
