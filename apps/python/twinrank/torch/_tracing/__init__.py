"""The side of a rank that writes its trace: kernels, calls, waits and allocations."""
