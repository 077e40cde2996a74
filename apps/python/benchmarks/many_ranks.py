"""Times scripts on large worlds, from launch to exit, and samples the memory that they take."""

import subprocess
import sys
import time
from pathlib import Path

SAMPLE_SECONDS = 0.1
USED_MEMORY_KEYS = ("AnonPages:", "Shmem:", "PageTables:")
TINY = Path(__file__).parent / "llama.py"
EXAMPLE = Path(__file__).parents[2] / "examples" / "train_llama.py"
HOLLOW = ("--cluster", "dgx-h100", "--no-values", "--steps", "2", str(EXAMPLE))
CASES = {
    "A tiny Llama's step on 256 ranks": ["256", str(TINY)],
    "Llama 3 70B under FSDP2 on 1,024 ranks, without values": ["1024", *HOLLOW, "70b"],
    "Llama 3 405B with TP, PP and FSDP2 on 16,384 ranks, without values": [
        *("16384", *HOLLOW, "405b"),
        *("--tp", "8", "--pp", "16", "--batch", "16"),
    ],
}


def used_bytes() -> int:
    """The whole machine's, since the ranks share most of their pages.

    MemAvailable would not do: in a virtual machine, it can stay level while a job allocates.
    """
    rows = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    return 1024 * sum(int(row[1]) for row in rows if row[0] in USED_MEMORY_KEYS)


def measure(name: str, words: list[str]) -> int:
    command = [sys.executable, "-m", "twinrank.torch", "-n", *words]
    start, before = time.perf_counter(), used_bytes()
    most = before
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            most = max(most, used_bytes())
            time.sleep(SAMPLE_SECONDS)
    seconds, gigabytes = time.perf_counter() - start, (most - before) / 1e9
    print(f"{name}: {seconds:.1f} s and {gigabytes:.1f} GB", flush=True)
    return process.returncode


if __name__ == "__main__":
    sys.exit(max(measure(name, words) for name, words in CASES.items()))
