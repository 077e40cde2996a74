"""Pretends that each rank has a GPU, while every tensor stays on the CPU.

Code outside torch sees the GPU. Torch itself must go on seeing none, or it would use it.
"""
