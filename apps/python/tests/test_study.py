import twinrank
from study.trials import DTYPES, run_trials


def test_rejects_no_honest_code_and_catches_nearly_every_bug():
    trials = list(run_trials(seed=1000))
    honest = [trial for trial in trials if not trial.code.bug]
    planted = [trial for trial in trials if trial.code.bug]
    every = {(algorithm, dtype) for algorithm in twinrank.algorithms() for dtype in DTYPES}
    for group in (honest, planted):
        assert len(group) >= 300
        assert {(trial.algorithm, trial.dtype) for trial in group} == every
    long_rings = {t.dtype for t in honest if t.ranks == 64 and t.code.style == "ring"}
    assert long_rings >= {"bfloat16", "float16"}
    assert [trial for trial in honest if not trial.validation] == []
    assert sum(not trial.validation for trial in planted) >= 0.98 * len(planted)
