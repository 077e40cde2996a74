"""Chooses the tests for `./dev check`: those that a change can affect, the most relevant first.

Nearly every test links core, so running all that a change can affect would take as long as
`./dev test`. Tests are therefore taken only until a time budget is spent.
"""

import re
import time
from enum import IntEnum
from itertools import groupby
from pathlib import Path

import running
from build_graph import BUILD, Target, objects_compiled_from, target_of, with_dependents
from inventory import Test, without_parameters

#: The time budget for the build and the tests together, which leaves a margin below three minutes.
_TOTAL_SECONDS = 140
#: The tests get at least this long, however long the build took.
_LEAST_TEST_SECONDS = 30
#: Guesses for a test that has never run here: a GoogleTest case, and a whole program or script.
_UNTIMED_CASE_SECONDS, _UNTIMED_PROGRAM_SECONDS = 0.4, 10.0


class Relevance(IntEnum):
    #: Edited tests, and the release tests, which take seconds and cover every command.
    ALWAYS_RUN = 0
    #: The test's path shares a word, such as `attention`, with a changed file's path.
    SAME_SUBJECT = 1
    #: The test's name starts with a changed file's first or second folder, such as `core`.
    SAME_FOLDER = 2
    #: Any other affected test.
    DEPENDENT = 3


def _words(file: str) -> set[str]:
    """The words that say what a file is about, such as `planning` or `attention`."""
    words = {word.removesuffix("s") for word in re.split(r"[/_-]", str(Path(file).with_suffix("")))}
    return words - {file.split("/")[0].removesuffix("s"), "src", "test", "python", "twinrank", ""}


def _relevance(test: Test, changed: list[str]) -> Relevance:
    if test.file in changed or test.ctest_name.startswith("release."):
        return Relevance.ALWAYS_RUN
    if test.file and any(_words(test.file) & _words(file) for file in changed):
        return Relevance.SAME_SUBJECT
    if any(test.ctest_name.split(".")[0] in Path(file).parts[:2] for file in changed):
        return Relevance.SAME_FOLDER
    return Relevance.DEPENDENT


def _affected(
    changed: list[str], tests: list[Test], targets: dict[str, Target]
) -> tuple[set[str], list[Test]]:
    """The targets that the change makes stale, and the tests whose results it can change."""
    objects = objects_compiled_from(changed)
    stale: set[str] = set()
    python_tests: set[Test] = set()
    for file in changed:
        owners = {name for name, target in targets.items() if file in target.sources}
        owners |= set(map(target_of, objects.get(file, ()))) & targets.keys()
        if owners:
            stale |= owners
        elif file.endswith(".md"):
            python_tests |= {test for test in tests if test.ctest_name == "python.manual"}
        elif file.endswith((".py", ".pyi")):
            # Only pytest's tests have a function.
            python_tests |= {test for test in tests if test.function}
        else:
            # Build rules, fixtures, presets and headers not yet compiled can affect anything.
            stale |= targets.keys()
    stale = with_dependents(stale, targets)
    return stale, [test for test in tests if test in python_tests or test.needs & stale]


def _choose(
    relevance: dict[str, Relevance], seconds: dict[str, float], wall_seconds: float, jobs: int
) -> set[str]:
    """Takes tests by relevance, and then the quickest first, until the time is used up."""
    chosen, seconds_left = set(), wall_seconds * jobs
    for name in sorted(relevance, key=lambda name: (relevance[name], seconds[name])):
        # No one test may take over half of the time, since it might be the last to start.
        fits = seconds[name] <= min(seconds_left, wall_seconds / 2)
        if fits or relevance[name] == Relevance.ALWAYS_RUN:
            chosen.add(name)
            seconds_left -= seconds[name]
    return chosen


def _report_left_out(chosen: set[str], seconds: dict[str, float]) -> None:
    left_out = sorted(seconds.keys() - chosen)
    listing = BUILD / "check-left-out.txt"
    listing.write_text("".join(f"{name}\n" for name in left_out))
    if left_out:
        print(f"\nThere was no time for {len(left_out)} affected tests, which {listing} names:")
    for program, names in groupby(left_out, key=lambda name: name.split(".")[0]):
        times = [seconds[name] for name in names]
        command = f"./dev test '^{program}\\.'"
        print(f"  {command:28}# {len(times)} not run, about {sum(times):.0f} s")
    print("Also not run: the sanitizers, and clang-tidy on unedited files. .ci/run has both.")


def _build_without_warnings(needs: set[str], changed: list[str], jobs: int) -> bool:
    """Builds the targets, and returns False if the compiler warned.

    CI uses -Werror. Adding that flag here would rebuild everything, so the output is searched.
    """
    if not re.search(r": warning\b", running.build(needs, jobs)):
        return True
    # Without its objects, the next check compiles the change and sees the warning again.
    for path in set().union(*objects_compiled_from(changed).values()):
        path.unlink(missing_ok=True)
    print("The compiler gave the warnings above, which fail CI.")
    return False


def test_changes(
    changed: list[str], tests: list[Test], targets: dict[str, Target], jobs: int
) -> int:
    """Builds what the changed files affect, runs the chosen tests, and returns an exit status."""
    started = time.monotonic()
    stale, affected = _affected(changed, tests, targets)
    if not _build_without_warnings(stale.union(*(test.needs for test in affected)), changed, jobs):
        return 1
    # CTest knows the GoogleTest cases only after the build, so they are ranked and timed now.
    numbers, recorded = running.ctest_numbers(), running.recorded_seconds()
    by_name = {test.ctest_name: test for test in affected}
    relevance, seconds = {}, {}
    for name in numbers:
        if test := by_name.get(without_parameters(name)):
            is_case = test.file.endswith(".cpp")
            guess = _UNTIMED_CASE_SECONDS if is_case else _UNTIMED_PROGRAM_SECONDS
            relevance[name], seconds[name] = _relevance(test, changed), recorded.get(name, guess)
    wall_seconds = max(_TOTAL_SECONDS - (time.monotonic() - started), _LEAST_TEST_SECONDS)
    chosen = _choose(relevance, seconds, wall_seconds, jobs)
    print(f"Running {len(chosen)} of {len(relevance)} affected tests.", flush=True)
    status = running.run([numbers[name] for name in chosen], jobs) if chosen else 0
    _report_left_out(chosen, seconds)
    return status
