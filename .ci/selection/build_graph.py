"""The targets of build/release: their sources and dependencies from CMake, headers from Ninja."""

import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

#: Every path is relative to the top of the checkout, which is the working directory.
BUILD = Path("build/release")


@dataclass(frozen=True)
class Target:
    sources: frozenset[str]
    #: The targets that must be built first, directly or not.
    dependencies: frozenset[str]
    #: The programs or libraries that the target makes, relative to the build folder.
    artifacts: frozenset[str]


def read_targets() -> dict[str, Target]:
    """Reads the reply of CMake's file API, which `configure` in the dev script asks for."""
    reply = BUILD / ".cmake/api/v1/reply"
    # The newest index has the name that sorts last.
    index = json.loads(max(reply.glob("index-*.json")).read_text())
    model = json.loads((reply / index["reply"]["codemodel-v2"]["jsonFile"]).read_text())
    entries = model["configurations"][0]["targets"]
    names = {entry["id"]: entry["name"] for entry in entries}
    targets = {}
    for entry in entries:
        target = json.loads((reply / entry["jsonFile"]).read_text())
        targets[entry["name"]] = Target(
            frozenset(source["path"] for source in target.get("sources", [])),
            frozenset(names[other["id"]] for other in target.get("dependencies", [])),
            frozenset(artifact["path"] for artifact in target.get("artifacts", [])),
        )
    return targets


def objects_compiled_from(files: Iterable[str]) -> dict[str, set[Path]]:
    """For each file, the objects whose last compilation read it. Other files are left out."""
    wanted = {Path(file).resolve(): file for file in files}
    names = {path.name for path in wanted}
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps"], text=True)
    objects = defaultdict(set)
    # Each paragraph is a line "OBJECT: #deps ...", and then one indented path a line.
    for paragraph in listing.strip().split("\n\n"):
        heading, *lines = paragraph.split("\n")
        for line in lines:
            # Comparing the bare file name first avoids resolving most paths, which is slow.
            if line.rpartition("/")[2] in names and (
                file := wanted.get((BUILD / line.strip()).resolve())
            ):
                objects[file].add(BUILD / heading.partition(": #deps")[0])
    return dict(objects)


def target_of(object_file: Path) -> str:
    return str(re.findall(r"CMakeFiles/([^/]+)\.dir/", str(object_file))[0])


def with_dependents(names: set[str], targets: dict[str, Target]) -> set[str]:
    """The named targets, and all that link them or otherwise depend on them."""
    dependents = {name for name, target in targets.items() if target.dependencies & names}
    return names if dependents <= names else with_dependents(names | dependents, targets)
