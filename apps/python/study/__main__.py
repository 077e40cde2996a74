"""`./dev study`: prints the results as the Markdown table in docs/validation.md."""

import argparse
from collections.abc import Callable

from .trials import Trial, run_trials


def _row(label: str, trials: list[Trial]) -> str:
    """For the correct runs and then the bugs: the count, and how many each method rejects."""
    cells = [label]
    for group in ([t for t in trials if not t.code.bug], [t for t in trials if t.code.bug]):
        by_twinrank = sum(not trial.validation for trial in group)
        by_allclose = sum(not trial.passes_allclose for trial in group)
        cells += map(str, (len(group), by_twinrank, by_allclose))
    return f"| {' | '.join(cells)} |"


def _print_rows(trials: list[Trial], key: Callable[[Trial], str]) -> None:
    for label in dict.fromkeys(map(key, trials)):
        print(_row(label, [trial for trial in trials if key(trial) == label]))


def _error_ratio(trial: Trial) -> float:
    return max(float(output["error_ratio"] or 0) for output in trial.validation.outputs.values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev study")
    parser.add_argument("seeds", type=int, nargs="*", default=[1000, 1001, 1002])
    trials = [trial for seed in parser.parse_args().seeds for trial in run_trials(seed)]
    print("| | Correct | Rejected | By `allclose` | Bugs | Caught | By `allclose` |")
    print("|---" * 7 + "|")
    _print_rows(trials, lambda trial: trial.algorithm)
    _print_rows(trials, lambda trial: trial.dtype)
    print(_row("All", trials))
    largest = max(_error_ratio(trial) for trial in trials if not trial.code.bug)
    print(f"\nThe largest correct error was {largest:.2f} times what rounding gives.")
    for trial in trials:
        if bool(trial.validation) == bool(trial.code.bug):
            print(
                f"{'Missed' if trial.code.bug else 'Rejected'}: {trial.algorithm}, {trial.dtype}, "
                f"{trial.ranks} ranks, {trial.code.style}, {trial.code.bug or 'no bug'} "
                f"({_error_ratio(trial):.2f} times rounding)"
            )


main()
