"""Tests the validator's verdicts on apps/python/study, a set of correct and buggy PyTorch code.

Each trial runs one implementation of an algorithm, and validates its outputs. A validation is falsy
if it finds an output wrong.
"""

import twinrank
from study.problem import AWKWARD_INPUTS
from study.trials import DTYPES, FLOAT8_SUBJECTS, SUBJECTS, run_awkward_trials, run_trials


def test_rejects_no_correct_code_and_catches_nearly_every_bug():
    trials = list(run_trials(1000, SUBJECTS))
    correct = [trial for trial in trials if not trial.code.bug]
    buggy = [trial for trial in trials if trial.code.bug]
    every_case = {(algorithm, dtype) for algorithm in twinrank.algorithms() for dtype in DTYPES}
    for group in (correct, buggy):
        assert len(group) >= 300
        assert {(trial.algorithm, trial.dtype) for trial in group} == every_case
    # Long rings in 16 bits accumulate the most rounding, so they are the likeliest false alarms.
    dtypes_of_64_rank_rings = {t.dtype for t in correct if t.ranks == 64 and t.code.style == "ring"}
    assert dtypes_of_64_rank_rings >= {"bfloat16", "float16"}
    assert [trial for trial in correct if not trial.validation] == []
    assert sum(not trial.validation for trial in buggy) >= 0.98 * len(buggy)


def test_rejects_no_correct_fp8_code_and_catches_most_bugs():
    trials = list(run_trials(1000, FLOAT8_SUBJECTS, repeats=1))
    assert [trial for trial in trials if not trial.code.bug and not trial.validation] == []
    for algorithm, least_caught in (("all-gather-linear", 0.9), ("moe", 0.65)):
        buggy = [trial for trial in trials if trial.code.bug and trial.algorithm == algorithm]
        assert len(buggy) >= 40
        assert sum(not trial.validation for trial in buggy) >= least_caught * len(buggy)


def test_rejects_no_correct_code_on_padded_constant_and_small_inputs():
    trials = list(run_awkward_trials(1000))
    assert [trial for trial in trials if not trial.code.bug and not trial.validation] == []
    for inputs in AWKWARD_INPUTS:
        buggy = [trial for trial in trials if trial.code.bug and trial.inputs == inputs]
        assert len(buggy) >= 70
        assert sum(not trial.validation for trial in buggy) >= 0.8 * len(buggy)
