"""The `importer` fixture, with which tests run `twinrank-import` in a temporary folder."""

import contextlib
import io
import json

import pytest

import twinrank
from twinrank._importing.command import main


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
