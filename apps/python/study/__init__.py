"""Measures how often `validate` rejects correct code, and how often it catches a bug.

Every algorithm is implemented here again in PyTorch, without twinrank. Each implementation has
several correct styles, which round differently, and bugs that can be switched on. The ranks are
entries in a list, so nothing here is really distributed. docs/validation.md has the figures.

The names of styles and bugs are part of each trial's seed, so renaming one changes the figures.
"""
