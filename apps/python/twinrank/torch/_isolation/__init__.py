"""Gives ranks that are threads of one interpreter the state that a process has for itself."""
