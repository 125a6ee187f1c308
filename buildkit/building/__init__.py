"""Compiles the delegate into a wheel, and audits the wheel."""
