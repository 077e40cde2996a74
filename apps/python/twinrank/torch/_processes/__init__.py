"""Runs each rank in a forked process."""
