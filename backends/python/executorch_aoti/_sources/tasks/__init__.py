"""Recipes for whole tasks: a model, the methods around it, and what `pipeline` must know."""
