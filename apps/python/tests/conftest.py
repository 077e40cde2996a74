"""Fixtures that run `twinrank-import` and `python -m twinrank.torch` in a temporary folder."""

import contextlib
import io
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import twinrank
from twinrank._importing.command import main
from twinrank.torch.__main__ import main as launch

#: What a script written for GPUs starts with. It is one line, so that a test's lines count from 2.
PREAMBLE = (
    "import os, sys, torch, torch.distributed as dist, torch.nn.functional as F; "
    "from torch.testing import assert_close; rank = int(os.environ['RANK']); "
    "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))"
)


class Importer:
    """Runs twinrank-import in the test's own folder."""

    def __init__(self, folder):
        self.folder = folder

    def _run(self, arguments):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main([*arguments.split(), "-o", "f.h5", "--json"])
        return status, json.loads(out.getvalue()), err.getvalue()

    def __call__(self, arguments, as_torch=False):
        """Expects success, and returns the fixture. The JSON summary is left in `self.report`."""
        status, self.report, err = self._run(arguments)
        assert status == 0, err
        return twinrank.read_fixture("f.h5", as_torch=as_torch)

    def refuses(self, arguments, *parts, status=2):
        """Expects a one-line error that contains all of `parts`, and no fixture."""
        (self.folder / "f.h5").unlink(missing_ok=True)
        got, report, err = self._run(arguments)
        assert got == report["exit_status"] == status
        assert err.count("\n") == 1
        for part in parts:
            assert part in err
        assert not (self.folder / "f.h5").exists()


@pytest.fixture
def importer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dump").mkdir()
    return Importer(tmp_path)


@pytest.fixture
def launch_here(tmp_path, monkeypatch, capfd):
    """Runs a script from this process, which saves the seconds that importing torch takes."""

    def run_script(source, *flags):
        Path("script.py").write_text(textwrap.dedent(source))
        return subprocess.CompletedProcess(
            flags, launch([*flags, "script.py"]), *capfd.readouterr()
        )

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
