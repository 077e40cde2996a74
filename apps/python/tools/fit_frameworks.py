"""Fits the planner's constants to published training runs, and writes them to their files.

    fit_frameworks.py RUNS_FOLDER FRAMEWORKS_FOLDER

The first folder has training.csv, models/ and clusters/. The errors that are printed and stored are
those of fits that each left one source of runs out.
"""

import csv
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

import twinrank

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Constant:
    #: The file that holds it: "common", or one framework's name.
    owner: str
    key: str
    #: A guess, from which the fit strays only as far as the runs pull it.
    prior: float
    most: float


#: A framework's own constant comes after the common one that it replaces.
CONSTANTS = [
    Constant("common", "ampere_gemm_share", 0.85, 1.2),
    Constant("common", "hopper_gemm_share", 0.85, 1.2),
    Constant("common", "blackwell_gemm_share", 0.85, 1.2),
    Constant("common", "low_precision_share", 0.85, 1.2),
    Constant("common", "grouped_gemm_share", 0.95, 1.5),
    Constant("common", "attention_share", 0.85, 1.5),
    Constant("common", "scan_share", 0.5, 1),
    Constant("common", "memory_share", 0.85, 1),
    Constant("common", "deepep_speedup", 1.5, 10),
    Constant("common", "overlap_exposed", 0.5, 1),
    Constant("common", "launch_seconds", 4e-5, 1),
    Constant("common", "step_seconds", 0.02, 1),
    Constant("eager", "attention_share", 0.85, 1.5),
    Constant("eager", "memory_share", 0.85, 1),
    Constant("eager", "launch_seconds", 2e-5, 1),
]
PRIORS = np.log([constant.prior for constant in CONSTANTS])
#: Errors beyond this count less than in least squares. Sources agree about this well.
NOISE = 0.05
#: A constant that is e times its prior costs as much as one run with this error.
PRIOR_WEIGHT = 0.1


@dataclass(frozen=True)
class Run:
    folder: Path
    row: dict[str, str]

    @property
    def source(self) -> str:
        """Without its release, as one project's releases share their habits."""
        return re.sub(r"-(\d.*|cards|trainy.*)$", "", self.row["source"])

    def is_affected_by(self, constant: Constant) -> bool:
        return constant.owner in ("common", self.row["framework"])

    def log_error(self, logs: Vector) -> float:
        row = self.row
        fitted = {
            constant.key: value
            for constant, value in zip(CONSTANTS, np.exp(logs), strict=True)
            if self.is_affected_by(constant)
        }
        own_cluster = self.folder / "clusters" / f"{row['cluster']}.toml"
        plan = twinrank.plan(
            self.folder / "models" / f"{row['model']}.json",
            cluster=own_cluster if own_cluster.exists() else row["cluster"],
            seq=row["seq"],
            tokens_per_step=int(row["seq"]) * int(row["global_batch"]),
            layout=row["layout"],
            precision=row["precision"],
            framework={"base": row["framework"], "fitted": fitted},
            top=1,
            threads=1,
        )
        return float(np.log(plan.best["step_time_us"] / 1e6 / float(row["step_time_s"])))


def log_errors(runs: Sequence[Run], logs: Vector) -> Vector:
    with ThreadPoolExecutor() as pool:
        return np.array(list(pool.map(lambda run: run.log_error(logs), runs)))


def fit(runs: Sequence[Run]) -> Vector:
    """Always starts from the priors, so that a fit knows nothing of the runs that it leaves out."""
    result = least_squares(
        lambda logs: np.concatenate([log_errors(runs, logs), PRIOR_WEIGHT * (logs - PRIORS)]),
        PRIORS,
        bounds=(PRIORS - 3, np.log([constant.most for constant in CONSTANTS])),
        loss="soft_l1",
        f_scale=NOISE,
        ftol=1e-3,
    )
    return np.asarray(result.x)


def replace_value(path: Path, key: str, value: str) -> None:
    """Keeps the file's comments in their column."""

    def padded(match: re.Match[str]) -> str:
        return f"{key} = {value}".ljust(len(match[1])) + (match[2] or "")

    text = path.read_text()
    path.write_text(re.sub(rf"^({key} = [^#\n]*?)( #.*)?$", padded, text, flags=re.MULTILINE))


def print_errors(title: str, groups: Sequence[str], fitted: Vector, left_out: Vector) -> None:
    print(f"\n| {title} | Runs | Fitted: median | Left out: median | 90th percentile | Bias |")
    for group in dict.fromkeys(groups):
        chosen = np.array(groups) == group
        errors = left_out[chosen]
        print(
            f"| {group} | {len(errors)} | {np.median(abs(fitted[chosen])):.1f}% "
            f"| {np.median(abs(errors)):.1f}% | {np.percentile(abs(errors), 90):.0f}% "
            f"| {np.median(errors):+.0f}% |"
        )


def main(runs_folder: Path, frameworks_folder: Path) -> None:
    with (runs_folder / "training.csv").open() as file:
        runs = [Run(runs_folder, row) for row in csv.DictReader(file) if row["step_time_s"]]
    logs = fit(runs)
    for constant, value in zip(CONSTANTS, np.exp(logs), strict=True):
        replace_value(frameworks_folder / f"{constant.owner}.toml", constant.key, f"{value:.3g}")
    fitted = 100 * np.expm1(log_errors(runs, logs))
    left_out = np.zeros(len(runs))
    sources = [run.source for run in runs]
    for source in dict.fromkeys(sources):
        without = fit([run for run in runs if run.source != source])
        own = [run for run in runs if run.source == source]
        left_out[np.array(sources) == source] = 100 * np.expm1(log_errors(own, without))
    kinds = [run.row["kind"] for run in runs]
    print_errors("Kind", kinds, fitted, left_out)
    print_errors("Source", sources, fitted, left_out)
    for kind in set(kinds):
        errors = abs(left_out[np.array(kinds) == kind])
        summary = (
            f"{{ runs = {len(errors)}, median_percent = {np.median(errors):.1f}, "
            f"p90_percent = {np.percentile(errors, 90):.1f} }}"
        )
        replace_value(frameworks_folder / "common.toml", kind, summary)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
