"""Carry out a plan. They take it as data, and decide nothing."""
