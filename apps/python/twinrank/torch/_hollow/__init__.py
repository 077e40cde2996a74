"""Runs a rank without the values of its large tensors, for `--no-values`."""
