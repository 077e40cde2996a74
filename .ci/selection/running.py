"""Builds targets, and runs chosen tests through CTest."""

import json
import os
import subprocess
import sys
from collections.abc import Collection

from build_graph import BUILD

#: CTest keeps each test's average time here, as lines of "NAME RUNS SECONDS".
_TIMES = BUILD / "Testing/Temporary/CTestCostData.txt"


def build(targets: Collection[str], jobs: int) -> str:
    """Shows the build's output as it comes, and returns it. Exits if the build fails."""
    if not targets:
        return ""
    command = ["ninja", "-C", str(BUILD), f"-j{jobs}", *sorted(targets)]
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ninja:
        for line in ninja.stdout or []:
            print(line, end="", flush=True)
            lines.append(line)
    if ninja.returncode != 0:
        sys.exit("The build failed, so no test was run.")
    return "".join(lines)


def ctest_numbers() -> dict[str, int]:
    """CTest's number for each enabled test. GoogleTest cases appear once they are built."""
    listing = subprocess.check_output(["ctest", "--test-dir", BUILD, "--show-only=json-v1"])
    return {
        test["name"]: number
        for number, test in enumerate(json.loads(listing)["tests"], 1)
        if {"name": "DISABLED", "value": True} not in test.get("properties", [])
    }


def recorded_seconds() -> dict[str, float]:
    """The average time of each test that has run in this build folder."""
    # After "---", the file lists the tests that failed last time.
    lines = _TIMES.read_text().partition("---")[0].splitlines() if _TIMES.exists() else []
    rows = (line.rsplit(" ", 2) for line in lines)
    return {name: float(seconds) for name, runs, seconds in rows if int(runs) > 0}


def run(numbers: Collection[int], jobs: int, functions: Collection[str] = ()) -> int:
    """Returns CTest's exit status. Given `functions`, pytest runs only those of each file."""
    # -I takes a range, which is left empty here, and then single numbers.
    chosen = ",".join(map(str, [0, 0, 0, *sorted(numbers)]))
    command = ["ctest", "--preset", "release", f"-j{jobs}", "--progress", "-I", chosen]
    if not functions:
        return subprocess.call(command)
    options = f"{os.environ.get('PYTEST_ADDOPTS', '')} -k '{' or '.join(functions)}'"
    # The time of part of a file must not be recorded as that of the whole file.
    times = _TIMES.read_text() if _TIMES.exists() else ""
    status = subprocess.call(command, env=os.environ | {"PYTEST_ADDOPTS": options})
    _TIMES.write_text(times)
    return status
