"""Predictions must not change by accident. After a deliberate change: ./dev record predictions."""

import json
from pathlib import Path

import pytest

from predictions import GOLDEN, Numbers, command_lines, predict_command
from under_test import link_inputs

EXPECTED: dict[str, Numbers] = json.loads(GOLDEN.read_text())


def assert_golden(name: str, predicted: Numbers) -> None:
    """Integers must be equal. Floats get a tolerance, since C libraries' logarithms differ."""
    expected = {
        key: [pytest.approx(x, rel=1e-9) if isinstance(x, float) else x for x in values]
        for key, values in EXPECTED[name].items()
    }
    assert {key: predicted.get(key) for key in expected} == expected


@pytest.mark.parametrize("line", list(command_lines()))
def test_command(line: str, tmp_path: Path) -> None:
    link_inputs(tmp_path)
    assert_golden(line, predict_command(line, tmp_path))


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("torch ")])
def test_torch_program(name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    pytest.importorskip("torch")
    from torch_predictions import predict_torch

    link_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert_golden(name, predict_torch(name))
