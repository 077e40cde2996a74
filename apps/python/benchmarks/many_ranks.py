"""Times llama.py on 256 processes, from launch to exit, and samples the memory that they take."""

import subprocess
import sys
import time
from pathlib import Path

WORLD = 256
SAMPLE_SECONDS = 0.1


def available_bytes() -> int:
    """The whole machine's, since the ranks share most of their pages."""
    line = next(each for each in Path("/proc/meminfo").read_text().splitlines() if "Avail" in each)
    return 1024 * int(line.split()[1])


def main() -> int:
    script = Path(__file__).parent / "llama.py"
    command = [sys.executable, "-m", "twinrank.torch", "-n", str(WORLD), str(script)]
    start, before = time.perf_counter(), available_bytes()
    least = before
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            least = min(least, available_bytes())
            time.sleep(SAMPLE_SECONDS)
    seconds, gigabytes = time.perf_counter() - start, (before - least) / 1e9
    print(f"A tiny Llama's step on {WORLD} ranks: {seconds:.1f} s and {gigabytes:.1f} GB")
    return process.returncode


if __name__ == "__main__":
    sys.exit(main())
