"""Lists the tests from their sources, so that they can be chosen before anything is built."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from build_graph import BUILD, Target


@dataclass(frozen=True)
class Test:
    #: The name that CTest knows, without parameters: `core.Suite.Case`, or `python.torch`.
    ctest_name: str
    #: The targets to build before the test can run.
    needs: frozenset[str]
    #: The source file, if the test has one of its own.
    file: str = ""
    #: For pytest, where CTest runs a whole file: the function's name.
    function: str = ""

    @property
    def name(self) -> str:
        return f"{self.ctest_name}.{self.function}" if self.function else self.ctest_name


def without_parameters(name: str) -> str:
    """Turns GoogleTest's `core.Instance/Suite.Case/parameter` into `core.Suite.Case`."""
    return re.sub(r"\w+/(?=\w+\.)|/[^.]*$", "", name)


def _google_tests(targets: dict[str, Target]) -> Iterator[Test]:
    """twinrank_tests(NAME) makes NAME_tests, which may link cases from an object library too."""
    for name, target in targets.items():
        if name.endswith("_tests") and f"bin/{name}" in target.artifacts:
            linked = [targets[other] for other in target.dependencies if other.endswith("_tests")]
            for file in sorted(target.sources.union(*(other.sources for other in linked))):
                if file.endswith(".cpp"):
                    text = Path(file).read_text()
                    for suite, case in re.findall(r"\b\w*TEST(?:_F|_P)?\((\w+),\s+(\w+)\)", text):
                        full_name = f"{name.removesuffix('_tests')}.{suite}.{case}"
                        yield Test(full_name, frozenset({name}), file)


def _added_tests(targets: dict[str, Target], folder: Path = BUILD) -> Iterator[Test]:
    """The tests from add_test(), as CMake wrote them down for CTest."""
    text = (folder / "CTestTestfile.cmake").read_text()
    pattern = r"^add_test\((\S+) (.*)\)\nset_tests_properties\((.*)\)$"
    for quoted_name, command, properties in re.findall(pattern, text, re.MULTILINE):
        # A test needs the targets in its NEEDS_TARGETS property, and those that its command names.
        declared = ";".join(re.findall(r'NEEDS_TARGETS "(.*?)"', properties)).split(";")
        needs = frozenset(
            name
            for name, target in targets.items()
            if name in declared or any(f'/{path}"' in command for path in target.artifacts)
        )
        # CMake quotes a name as [=[NAME]=].
        name = quoted_name.strip("[=]")
        if script := re.search(r'"pytest".*"([^"]+\.py)"', command):
            for function in re.findall(r"^ *def (test_\w+)", Path(script[1]).read_text(), re.M):
                yield Test(name, needs, script[1], function)
        else:
            yield Test(name, needs)
    for subfolder in re.findall(r'^subdirs\("(.*)"\)$', text, re.MULTILINE):
        yield from _added_tests(targets, folder / subfolder)


def list_tests(targets: dict[str, Target]) -> list[Test]:
    return [*_google_tests(targets), *_added_tests(targets)]
