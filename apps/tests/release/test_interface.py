"""Every release's flags, JSON keys, Python names, fixtures and cluster files must still work.

interface.py describes a build as "facts", one a line. Each release's interface.txt has its facts.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import tomllib

import interface
from under_test import HERE, RELEASES, succeed, twinrank_json, twinrank_text

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture(scope="module")
def facts(tmp_path_factory: pytest.TempPathFactory) -> set[str]:
    return interface.facts(tmp_path_factory.mktemp("interface"))


def released_facts(release: Path) -> set[str]:
    return set((release / "interface.txt").read_text().splitlines())


@each_release
def test_nothing_released_is_gone_or_changed(release: Path, facts: set[str]) -> None:
    # An argument that was required may become optional.
    broken = sorted(fact for fact in released_facts(release) - facts if " requires " not in fact)
    assert not broken, "No longer true:\n" + "\n".join(broken)


@each_release
def test_no_released_function_requires_a_new_argument(release: Path, facts: set[str]) -> None:
    released = released_facts(release)
    functions = {fact.split(" takes ")[0] for fact in released if " takes " in fact}
    new = [fact for fact in facts - released if fact.split(" requires ")[0] in functions]
    assert not [fact for fact in new if " requires " in fact]


def settings(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Flattens parsed TOML into pairs of a dotted key and a value."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from settings(item, f"{key}.{name}")
    else:
        yield key, value


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("*/files/*.toml")), ids=lambda path: str(path.relative_to(HERE))
)
def test_a_released_cluster_file_keeps_every_setting(path: Path) -> None:
    stored = set(settings(tomllib.loads(path.read_text())))
    # `twinrank list FILE` prints the cluster that it has read, as TOML.
    read = set(settings(tomllib.loads(twinrank_text("list", path))))
    assert stored
    assert {(key, value) for key, value in stored - read if key != ".version"} == set()


@pytest.mark.parametrize("path", sorted(HERE.glob("*/files/*.trace")), ids=lambda path: path.name)
def test_a_released_trace_is_priced(path: Path, tmp_path: Path) -> None:
    assert twinrank_json(f"estimate {path} --cluster dgx-h100", tmp_path)["time_us"] > 0


@pytest.mark.parametrize("folder", sorted(HERE.glob("*/files/job")), ids=lambda path: path.name)
def test_a_released_capture_matches_the_script_that_wrote_it(folder: Path, tmp_path: Path) -> None:
    pytest.importorskip("torch")
    command = [
        "-m",
        "twinrank.torch",
        "-n",
        "2",
        "--compare-with",
        folder,
        "--json",
        tmp_path / "r",
    ]
    succeed(sys.executable, *command, folder.with_suffix(".py"))
