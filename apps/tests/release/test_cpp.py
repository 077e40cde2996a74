"""A program that uses every C++ name of a release must build and run against today's install."""

import shutil
from pathlib import Path

import pytest

from under_test import BUILD, RELEASES, install_libraries, succeed


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_the_released_program_builds_and_runs(release: Path) -> None:
    # The program's build folder is kept between runs, to save time. The install is made afresh,
    # so that a deleted header cannot linger; it keeps the files' times, so nothing is recompiled.
    prefix, folder = BUILD / "released/prefix", BUILD / "released" / release.name
    shutil.rmtree(prefix, ignore_errors=True)
    install_libraries(prefix)
    succeed("cmake", "-S", release, "-B", folder, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    succeed("cmake", "--build", folder)
    succeed(folder / "program")
