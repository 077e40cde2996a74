"""Times ring.py from launch to result, under twinrank.torch and on real processes with gloo.

The 64 gloo processes need 12 GB of memory. The benchmark fails unless all results are identical.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

WORLD = "64"
HERE = Path(__file__).parent
LAUNCHERS = {
    "twinrank.torch": ["-m", "twinrank.torch", "-n", WORLD],
    "gloo, by torchrun": ["-m", "torch.distributed.run", "--nproc-per-node", WORLD],
    "gloo, forked": [str(HERE / "forked.py"), WORLD],
}


def launch(launcher: list[str]) -> tuple[float, str]:
    """Returns the seconds until the script printed its output's hash, and that hash."""
    command = [sys.executable, *launcher, str(HERE / "ring.py")]
    variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        assert process.stdout is not None
        digest = process.stdout.readline().strip()
        return time.perf_counter() - start, digest


def main() -> int:
    launch(LAUNCHERS["twinrank.torch"])  # A warm-up puts torch's files in the page cache.
    runs = {name: launch(launcher) for name, launcher in LAUNCHERS.items()}
    our_seconds, our_digest = runs["twinrank.torch"]
    for name, (seconds, digest) in runs.items():
        print(f"{name:20}{seconds:6.1f} s {seconds / our_seconds:6.1f} times   {digest[:16]}")
    all_agree = all(digest == our_digest for _, digest in runs.values())
    # The hash is empty if the script failed before printing it.
    return 0 if our_digest and all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
