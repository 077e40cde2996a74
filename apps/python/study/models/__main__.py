"""`./dev study models`: prints the table in docs/torch-compare.md, and every failed trial."""

import argparse
import collections

from .trials import run_trial, setups

_COLUMNS = ("Correct runs", "Rejected", "Runs with a bug", "Caught", "Placed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--first-seed", type=int, default=3000, help="the limits were set below 3000"
    )
    parser.add_argument("--seeds", type=int, default=25, help="each gives 16 trials")
    flags = parser.parse_args()
    rows: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for setup in setups(flags.first_seed, flags.seeds):
        trial = run_trial(setup)
        is_wrong, has_bug = not trial.validation, bool(setup.bug)
        is_placed = has_bug and trial.is_placed
        counted = (not has_bug, not has_bug and is_wrong, has_bug, has_bug and is_wrong, is_placed)
        for label in ("all", setup.precision, setup.strategy):
            rows[label].update(
                name for name, counts in zip(_COLUMNS, counted, strict=True) if counts
            )
        if is_wrong != has_bug or is_placed != has_bug:
            print(setup, *str(trial.validation).splitlines()[:4], sep="\n", flush=True)
    print(f"\n| Trials | {' | '.join(_COLUMNS)} |\n{'|---' * (len(_COLUMNS) + 1)}|")
    for label, counts in rows.items():
        print(f"| {label} | {' | '.join(str(counts[name]) for name in _COLUMNS)} |")


if __name__ == "__main__":
    main()
