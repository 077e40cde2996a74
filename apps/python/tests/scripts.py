"""Runs scripts under `python -m twinrank.torch`, in the tests' own process, which has torch loaded."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from twinrank.torch.__main__ import main

#: What a script written for GPUs starts with. It is one line, so that a test's lines count from 2.
PREAMBLE = (
    "import os, sys, torch, torch.distributed as dist, torch.nn.functional as F; "
    "from torch.testing import assert_close; rank = int(os.environ['RANK']); "
    "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))"
)


@pytest.fixture
def launch_here(tmp_path, monkeypatch, capfd):
    def run_script(source, *flags):
        Path("script.py").write_text(textwrap.dedent(source))
        return subprocess.CompletedProcess(flags, main([*flags, "script.py"]), *capfd.readouterr())

    monkeypatch.chdir(tmp_path)
    for name in ("argv", "path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    return run_script


@pytest.fixture
def on_gpus(launch_here):
    """Runs a script after the preamble. Unless it `fails`, it must end with no warning."""

    def run_script(source, world=1, *flags, fails=False, warns=False):
        result = launch_here(PREAMBLE + textwrap.dedent(source), "-n", str(world), *flags)
        assert result.returncode == fails, result.stderr
        assert ("twinrank.torch: warning" in result.stderr) == warns, result.stderr
        return result

    return run_script
