"""Times `twinrank validate` on causal ring attention whose outputs come from PyTorch's CPU kernel.

On 8,192 tokens it is compared with `twinrank run`, in turn. On 131,072 it judges a sample.
"""

import argparse
import multiprocessing
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

RANKS, HEADS, HEAD_DIM = 8, 8, 128
SHORT, LONG = 8192, 131072


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    gigabytes: float


def write_dump(path: Path, algorithm: str, tokens: int) -> None:
    """All heads have the same values, which saves PyTorch's time and none of twinrank's."""
    import torch

    import twinrank

    torch.manual_seed(0)
    q, k, v, dout = torch.randn(4, 1, 1, tokens, HEAD_DIM).bfloat16()
    aten = torch.ops.aten
    out, lse = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0, True)
    inputs, outputs = {"q": q, "k": k, "v": v}, {"out": out, "softmax_lse": lse}
    if algorithm == "ring-attention-backward":
        backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
        # On a CPU without bfloat16 instructions, this kernel is far faster in float32.
        widened = (x.float() for x in (dout, q, k, v, out))
        gradients = (x.bfloat16() for x in backward(*widened, lse, 0, True))
        inputs |= outputs | {"dout": dout}
        outputs = dict(zip(("dq", "dk", "dv"), gradients, strict=True))

    def shard(x: torch.Tensor, rank: int) -> torch.Tensor:
        x = x.chunk(RANKS, 2)[rank].repeat_interleave(HEADS, 1)
        return x.transpose(1, 2) if x.dim() == 4 else x

    ranks = [
        [{name: shard(x, rank) for name, x in side.items()} for rank in range(RANKS)]
        for side in (inputs, outputs)
    ]
    twinrank.write_fixture(path, twinrank.Fixture(algorithm, ranks[0], ranks[1], {"causal": True}))


def cost_of(*command: str | Path) -> Cost:
    """A wrong verdict fails the benchmark."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    # ru_maxrss is in KiB.
    return Cost(
        time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
    )


def measure(command: str, algorithm: str, tokens: int, path: Path) -> str:
    # A child's peak memory is at least its parent's, so another process makes the tensors.
    with multiprocessing.Pool(1) as pool:
        pool.apply(write_dump, (path, algorithm, tokens))
    run = cost_of(command, "run", path) if tokens == SHORT else None
    validate = cost_of(command, "validate", path)
    text = (
        f"{algorithm}, {tokens} tokens: validate takes {validate.seconds:.1f} s, "
        f"{validate.cpu_seconds:.1f} CPU-seconds and {validate.gigabytes:.2f} GB"
    )
    if run:
        text += (
            f"; that is {validate.seconds / run.seconds:.1f} times run's time, "
            f"and {validate.cpu_seconds / run.cpu_seconds:.1f} times its CPU time"
        )
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the path of twinrank")
    parser.add_argument("--tokens", type=int, nargs="+", default=[SHORT, LONG])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for tokens in arguments.tokens:
            for algorithm in ("ring-attention-forward", "ring-attention-backward"):
                path = Path(folder, "dump.h5")
                print(measure(arguments.command, algorithm, tokens, path), flush=True)


if __name__ == "__main__":
    main()
