"""The `twinrank-import` command: a fixture from the files that each rank saved."""
