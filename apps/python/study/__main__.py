"""`./dev study`: prints how often validation rejects correct code, and how often it catches a bug.

Each trial runs one PyTorch implementation, either correct or with a bug, and checks its outputs
with `twinrank.validate` and with `torch.allclose`. The counts form Markdown tables, from which
docs/validation.md takes its figures.
"""

import argparse
from collections.abc import Callable

from .trials import FLOAT8_SUBJECTS, SUBJECTS, Trial, run_awkward_trials, run_trials

_COLUMNS = (
    "Trials",
    "Correct runs",
    "Rejected by twinrank",
    "Rejected by `allclose`",
    "Runs with a bug",
    "Caught by twinrank",
    "Caught by `allclose`",
)


def _twinrank_rejects(trial: Trial) -> bool:
    return trial.validation.verdict == "wrong"


def _row(label: str, trials: list[Trial]) -> str:
    """One row of the table, with the cells in the order of `_COLUMNS`."""
    correct = [trial for trial in trials if not trial.code.bug]
    buggy = [trial for trial in trials if trial.code.bug]
    cells = [label]
    for group in (correct, buggy):
        rejected_by_twinrank = sum(map(_twinrank_rejects, group))
        rejected_by_allclose = sum(not trial.passes_allclose for trial in group)
        cells += map(str, (len(group), rejected_by_twinrank, rejected_by_allclose))
    return f"| {' | '.join(cells)} |"


def _print_rows(trials: list[Trial], key: Callable[[Trial], str]) -> None:
    """Prints one row for each value of `key`, in order of first appearance."""
    for label in dict.fromkeys(map(key, trials)):
        print(_row(label, [trial for trial in trials if key(trial) == label]))


def _error_ratio(trial: Trial) -> float:
    """The worst output's error, as a multiple of the typical error that rounding gives."""
    # The ratio is None for an output that was compared bit for bit, which counts as 0 here.
    return max(float(output["error_ratio"] or 0) for output in trial.validation.outputs.values())


def _print_misjudged(trials: list[Trial]) -> None:
    """Lists each bug that twinrank missed, and each correct run that it rejected."""
    for trial in trials:
        if trial.code.bug and not _twinrank_rejects(trial):
            mistake = "Missed"
        elif not trial.code.bug and _twinrank_rejects(trial):
            mistake = "Rejected"
        else:
            continue
        print(
            f"{mistake}: {trial.algorithm}, {trial.dtype}, {trial.inputs} inputs, "
            f"{trial.ranks} ranks, {trial.code.style}, {trial.code.bug or 'no bug'} "
            f"(an error of {_error_ratio(trial):.2f} times what rounding gives)"
        )


def _print_table(trials: list[Trial]) -> None:
    print(f"| {' | '.join(_COLUMNS)} |")
    print("|---" * len(_COLUMNS) + "|")
    _print_rows(trials, lambda trial: trial.algorithm)
    _print_rows(trials, lambda trial: trial.dtype)
    _print_rows([trial for trial in trials if trial.inputs != "random"], lambda trial: trial.inputs)
    print(_row("All", trials))
    largest = max(_error_ratio(trial) for trial in trials if not trial.code.bug)
    print(f"\nThe largest error of a correct run was {largest:.2f} times what rounding gives.")
    _print_misjudged(trials)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev study")
    parser.add_argument("seeds", type=int, nargs="*", default=[1000, 1001, 1002])
    parser.add_argument("--only-fp8", action="store_true", help="leave out the other trials")
    arguments = parser.parse_args()
    for title, subjects in (("Without FP8", SUBJECTS), ("With FP8", FLOAT8_SUBJECTS)):
        if subjects is FLOAT8_SUBJECTS or not arguments.only_fp8:
            print(f"\n## {title}\n")
            _print_table([each for seed in arguments.seeds for each in run_trials(seed, subjects)])
    if not arguments.only_fp8:
        print("\n## With padded, constant and small inputs\n")
        _print_table([each for seed in arguments.seeds for each in run_awkward_trials(seed)])


main()
