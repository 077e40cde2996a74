"""Tests that no output replaces an input of another kind, another output or a read-only file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

import twinrank
import twinrank.torch
from twinrank._importing.command import main as import_main
from twinrank.torch.__main__ import main as torch_main


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Runs each test in a temporary folder that holds one read-only file, "locked"."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("locked").write_text("kept")
    Path("locked").chmod(0o444)


@contextlib.contextmanager
def unchanged(name: str) -> Iterator[None]:
    before = Path(name).read_bytes()
    yield
    assert Path(name).read_bytes() == before


def save_one_rank() -> None:
    twinrank.save_rank("dump", "all-reduce", {"x": np.ones(4, np.float32)}, rank=0, world=1)


@pytest.mark.parametrize("output", ["dump/../dump/rank_0.inputs.safetensors", "soft", "hard"])
def test_importing_does_not_overwrite_its_sources(
    output: str, capsys: pytest.CaptureFixture[str]
) -> None:
    save_one_rank()
    source = "dump/rank_0.inputs.safetensors"
    Path("soft").symlink_to(source)
    Path("hard").hardlink_to(source)
    with unchanged(source):
        assert import_main(["all-reduce", "dump", "-o", output]) == 2
    assert f"{output} would write a fixture over the tensor file" in capsys.readouterr().err


def test_importing_does_not_overwrite_a_read_only_file(capsys: pytest.CaptureFixture[str]) -> None:
    save_one_rank()
    with unchanged("locked"):
        assert import_main(["all-reduce", "dump", "-o", "locked"]) == 2
    assert "locked is read-only" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("trace", "program", "message"),
    [
        ("./job/train.py", "job/train.py", "over the script"),
        ("job/train.py", "-m job.train", "over the script"),
        ("job/__main__.py", "-m job", "over the script"),
        ("c.toml", "job/train.py", "over the cluster file"),
        ("locked", "job/train.py", "is read-only"),
    ],
)
def test_a_timeline_does_not_overwrite_the_jobs_files(
    trace: str, program: str, message: str, capsys: pytest.CaptureFixture[str]
) -> None:
    Path("job").mkdir()
    for name in ("train", "__main__"):
        Path(f"job/{name}.py").write_text("print('ran')\n")
    Path("c.toml").write_text("base = 'dgx-h100'\n")
    with unchanged(trace):
        words = ["-n", "2", "--cluster", "c.toml", "--trace", trace, *program.split()]
        assert torch_main(words) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert printed.out == ""


def test_a_timeline_does_not_overwrite_the_functions_source() -> None:
    Path("own_step.py").write_text("def step():\n    return 1\n")
    step = __import__("own_step").step
    with unchanged("own_step.py"), pytest.raises(twinrank.InputError, match="over the script"):
        twinrank.torch.run(step, 2, cluster="dgx-h100", trace="own_step.py")


def test_reports_do_not_overwrite_their_fixture_or_each_other() -> None:
    fixture = twinrank.generate("all-reduce", world=2)
    fixture.outputs = twinrank.run("all-reduce", fixture.inputs, **fixture.parameters)
    twinrank.write_fixture("fixture", fixture)
    validation = twinrank.validate_fixture("fixture")
    for write in (validation.write_html, validation.write_junit):
        for name, message in (("fixture", "over the fixture"), ("locked", "read-only")):
            with unchanged(name), pytest.raises(twinrank.InputError, match=message):
                write(name)
    # A report may replace one of its own kind, but not one of another kind.
    validation.write_html("report")
    validation.write_html("report")
    with unchanged("report"), pytest.raises(twinrank.InputError, match="over the report"):
        validation.write_junit("./report")


def test_write_fixture_does_not_overwrite_a_read_only_file() -> None:
    with unchanged("locked"), pytest.raises(twinrank.InputError, match="read-only"):
        twinrank.write_fixture("locked", twinrank.generate("all-reduce", world=2))


@pytest.mark.parametrize("role", ["inputs", "outputs"])
def test_save_rank_does_not_overwrite_read_only_files(role: str) -> None:
    Path("dump").mkdir()
    name = f"dump/rank_0.{role}.safetensors"
    Path("locked").rename(name)
    with unchanged(name), pytest.raises(twinrank.InputError, match="read-only"):
        save_one_rank()
    assert [path.name for path in Path("dump").iterdir()] == [Path(name).name]


def test_a_dump_has_the_permissions_of_any_new_file() -> None:
    save_one_rank()
    Path("other").touch()
    assert Path("dump/rank_0.inputs.safetensors").stat().st_mode == Path("other").stat().st_mode
