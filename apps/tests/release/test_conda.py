"""`find_package(twinrank)` takes no library from a conda environment that it was not built in."""

import os
import subprocess
from pathlib import Path

import pytest

from under_test import ROOT, install_libraries

POISON = 'message(FATAL_ERROR "conda\'s library was taken")\n'
OTHER_FMT = "set(PACKAGE_VERSION 99.0)\nset(PACKAGE_VERSION_COMPATIBLE TRUE)\n"


def write_fmt(prefix: Path, config: str) -> Path:
    folder = prefix / "lib/cmake/fmt"
    folder.mkdir(parents=True)
    (folder / "fmt-config.cmake").write_text(config)
    (folder / "fmt-config-version.cmake").write_text(OTHER_FMT)
    return folder


def configure_example(folder: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    command = ["cmake", "-S", str(ROOT / "apps/examples"), "-B", str(folder), "-GNinja", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("installed_in", ["prefix", "conda"])
def test_an_active_environment_is_ignored(
    installed_in: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    conda = tmp_path / "conda"
    write_fmt(conda, POISON)
    (conda / "conda-meta").mkdir()
    install_libraries(tmp_path / installed_in)
    monkeypatch.setenv("PATH", f"{conda}/bin", prepend=os.pathsep)
    result = configure_example(tmp_path / "build", f"-DCMAKE_PREFIX_PATH={tmp_path / installed_in}")
    assert result.returncode == 0, result.stderr


def test_another_fmt_is_refused_before_the_link_fails(tmp_path: Path) -> None:
    install_libraries(tmp_path)
    fmt = write_fmt(tmp_path / "other", "")
    flags = f"-DCMAKE_PREFIX_PATH={tmp_path}", f"-Dfmt_DIR={fmt}"
    assert "has found fmt 99.0" in " ".join(
        configure_example(tmp_path / "b", *flags).stderr.split()
    )
