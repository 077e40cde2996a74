"""Records what the release tests compare with: the predictions, or a new release's interface.

`./dev record predictions` and `./dev record release` run this. docs/releases.md says when.
"""

import argparse
import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import interface
import twinrank
from cpp_program import write_project
from predictions import GOLDEN, command_lines, predict_command
from under_test import HERE, ROOT, install_libraries, link_inputs


def record_predictions(scratch: Path) -> None:
    """Writes one case a line, so that a diff shows which cases changed."""
    from torch_predictions import CASES, predict_torch

    link_inputs(scratch)
    cases = {line: predict_command(line, scratch) for line in command_lines()}
    with contextlib.chdir(scratch):
        cases |= {name: predict_torch(name) for name in CASES}
    # [1:-1] drops the braces around each single case.
    lines = (json.dumps({name: case}, separators=(",", ":"))[1:-1] for name, case in cases.items())
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Recorded {len(cases)} cases in {GOLDEN.relative_to(ROOT)}.")


def without_implied(facts: set[str]) -> list[str]:
    """Leaves out a fact that a longer one implies, as `a.b: number` implies `a.b` and `a`."""
    implied = {fact[:end] for fact in facts for end, mark in enumerate(fact) if mark in ".:["}
    for ending in (" defaults to ", " takes ", " derives from "):
        implied |= {fact.split(ending)[0] for fact in facts if ending in fact}
    return sorted(facts - implied)


def record_release(scratch: Path) -> None:
    """Writes this version's folder: its cluster presets, its C++ program and its interface.txt."""
    folder = HERE / twinrank.__version__
    if (folder / "interface.txt").exists():
        sys.exit(f"{twinrank.__version__} is recorded already; raise the version in CMakeLists.txt")
    (folder / "files").mkdir(parents=True, exist_ok=True)
    for preset in ROOT.glob("data/clusters/*.toml"):
        shutil.copy(preset, folder / "files")
    install_libraries(scratch / "prefix")
    write_project(scratch / "prefix", twinrank.__version__, folder)
    (folder / "interface.txt").write_text(
        "\n".join(without_implied(interface.facts(scratch))) + "\n"
    )
    print(f"Recorded the interface in {folder.relative_to(ROOT)}.")


if __name__ == "__main__":
    recorders = {"predictions": record_predictions, "release": record_release}
    parser = argparse.ArgumentParser(prog="./dev record")
    parser.add_argument("what", choices=recorders)
    with tempfile.TemporaryDirectory() as temporary:
        recorders[parser.parse_args().what](Path(temporary))
