"""Probing and planning, joined: the facts that a plan needs, and the doctor's verdicts on them."""
