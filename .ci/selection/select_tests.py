"""Builds and runs a selection of the tests, for `./dev test PATTERN` and `./dev check`."""

import argparse
import re
import sys

import running
from build_graph import read_targets
from changes import test_changes
from inventory import Test, list_tests, without_parameters


def _refuse(message: str) -> int:
    print(message, file=sys.stderr)
    return 2


def test_matching(pattern: str, tests: list[Test], jobs: int) -> int:
    """Builds and runs the tests whose name or file matches, and returns an exit status."""
    try:
        matches = re.compile(pattern, re.IGNORECASE).search
    except re.error as error:
        return _refuse(f"'{pattern}' is not a regular expression ({error}); try part of a name.")
    matched = [test for test in tests if matches(test.name) or matches(test.file)]
    names = {test.ctest_name for test in matched}
    # The pattern may be a name that CTest printed, with parameters that the sources do not show.
    # The name without its parameters says what to build, and the full name then says what to run.
    matched += [test for test in tests if test.name == without_parameters(pattern)]
    running.build(set().union(*(test.needs for test in matched)), jobs)
    numbers = [
        number
        for name, number in running.ctest_numbers().items()
        if without_parameters(name) in names or (matched and name == pattern)
    ]
    if not numbers:
        return _refuse(
            f"No test's name or file matches '{pattern}'. "
            "Names look like core.Suite.Case and python.torch.test_function."
        )
    # CTest runs a pytest file as one test, so pytest needs a filter unless every function matched.
    functions = {test.function for test in matched if test.function}
    all_functions = {test.function for test in tests if test.ctest_name in names and test.function}
    return running.run(numbers, jobs, () if functions == all_functions else sorted(functions))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, required=True)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--matching", metavar="PATTERN")
    choice.add_argument("--changed", metavar="FILE", nargs="+")
    flags = parser.parse_args()
    targets = read_targets()
    tests = list_tests(targets)
    if flags.changed:
        return test_changes(flags.changed, tests, targets, flags.jobs)
    return test_matching(flags.matching, tests, flags.jobs)


if __name__ == "__main__":
    sys.exit(main())
