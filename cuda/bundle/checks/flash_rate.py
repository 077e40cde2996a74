"""Compares attention's rates from twinrank-gpu-gemm with those of torch's FlashAttention-2.

The problem, the count of operations and the timing are those of apps/benchmarks/gpu_gemm.cpp.
"""

import argparse
import time
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from torch_device import describe, open_device

_HEADS, _HEAD_DIM = 32, 128
_CALLS_PER_RUN, _TIMED_RUNS = 10, 5


def _seconds_per_call(work: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(1 + _TIMED_RUNS):
        start = time.perf_counter()
        for _ in range(_CALLS_PER_RUN):
            work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    # The first run is the warm-up.
    return min(times[1:]) / _CALLS_PER_RUN


def flash_rates(tokens: int, device: torch.device) -> tuple[float, float]:
    """The TFLOP/s of the forward pass, which counts as 2 GEMMs, and the backward pass, as 5."""
    x = torch.randn(1, tokens, _HEADS, _HEAD_DIM, dtype=torch.bfloat16, device=device)
    x = x.transpose(1, 2)
    qkv = [x.detach().requires_grad_() for _ in range(3)]
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        out = scaled_dot_product_attention(*qkv)
        forward = _seconds_per_call(lambda: scaled_dot_product_attention(x, x, x), device)
        backward = _seconds_per_call(
            lambda: torch.autograd.grad(out, qkv, x, retain_graph=True), device
        )
    gemm_teraflops = 2e-12 * _HEADS * _HEAD_DIM * tokens**2
    return 2 * gemm_teraflops / forward, 5 * gemm_teraflops / backward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forward", type=float, help="twinrank's TFLOP/s")
    parser.add_argument("backward", type=float, help="twinrank's TFLOP/s")
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--device", default="cuda", help="where torch computes")
    arguments = parser.parse_args()
    device = open_device(arguments.device)
    forward, backward = flash_rates(arguments.tokens, device)
    print(
        f"{arguments.forward / forward:.2f} of FlashAttention-2's rate forward and "
        f"{arguments.backward / backward:.2f} backward ({arguments.forward:.3g} against "
        f"{forward:.3g} TFLOP/s, and {arguments.backward:.3g} against {backward:.3g}, "
        f"with {describe(device)})"
    )


if __name__ == "__main__":
    main()
