"""The build of twinrank that is being tested or recorded, which TWINRANK_BUILD names."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
BUILD = Path(os.environ["TWINRANK_BUILD"]).resolve()
#: One folder for each release, named after its version.
RELEASES = sorted(path.parent for path in HERE.glob("*/interface.txt"))


def succeed(*command: str | Path) -> str:
    """Runs a program that must succeed, and returns its standard output."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


def twinrank_text(*words: str | Path) -> str:
    return succeed(BUILD / "bin/twinrank", *words)


def twinrank_json(line: str, folder: Path, status: int = 0) -> Any:
    """Runs `twinrank LINE --json` in the folder, and checks the exit status."""
    command = [str(BUILD / "bin/twinrank"), *line.split(), "--json"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == status, (
        f"`twinrank {line}` exited with {result.returncode}, not {status}: {result.stderr}"
    )
    return json.loads(result.stdout)


def link_inputs(folder: Path) -> None:
    """Lets a command that runs in the folder name its inputs as files/... and fixtures/...."""
    (folder / "files").symlink_to(HERE / "0.1.0/files")
    (folder / "fixtures").symlink_to(ROOT / "data/fixtures")


def install_libraries(prefix: Path) -> None:
    """Installs what a C++ program gets: the public headers, the libraries and the CMake package."""
    succeed("cmake", "--install", BUILD, "--component", "libraries", "--prefix", prefix)
