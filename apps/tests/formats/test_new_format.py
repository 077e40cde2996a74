"""A new float format must not compile until every place that depends on the format handles it.

Each test copies the two headers that define the number formats into an overlay folder, edits the
copies, and compiles real sources with the overlay first on the include path. Nothing is linked.
TWINRANK_BUILD names the build folder whose compiler and flags are used, and TWINRANK_NVCC names
nvcc if the GPU back end is built.
"""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[3]
#: The header with the DType enum and its table, and the header that switches on a DType.
TABLE = "twinrank/core/dtype.h"
VISITOR = "twinrank/core/internal/number_format.h"
NEW_FORMAT = "float8_unhandled"

#: The sources that must each handle a new "working float" themselves. That is a format which
#: operations load and store, as they do bfloat16.
PLACES = {
    "array": "core/src/array.cpp",
    "tensor_core_model": "core/src/numerics/tensor_cores.cpp",
    "cpu_conversions": "simulate/src/cpu/simd/convert-inl.h",
    "peak_flop_rate": "simulate/src/cost/prices/kernels.cpp",
    "hdf5_types": "data/src/fixtures/hdf5_types.cpp",
    "validation_tolerance": "validate/src/judge/roundoff.cpp",
    "reference_rounding": "validate/src/catalogue/references/error_model.cpp",
    "cuda_element_access": "cuda/src/kernels/elements.cuh",
}


class Edit(NamedTuple):
    """Appends `text` to the one match of the regular expression `after` in a header."""

    header: str
    after: str
    text: str


ADD_ENUMERATOR = Edit(TABLE, r"enum class DType[^}]*\w", f", {NEW_FORMAT}")
#: The row's numbers are the format's bytes, exponent bits and mantissa bits, as in FP8 E4M3.
ADD_ROW = Edit(
    TABLE,
    r"kNumberFormats = [^;]*\},\n",
    f'{{DType::{NEW_FORMAT}, "{NEW_FORMAT}", NumberUse::working_float, 1, 4, 3}},\n',
)
ADD_CASE = Edit(
    VISITOR,
    r"switch \(dtype\) \{\n",
    f"case DType::{NEW_FORMAT}: return handle(FormatTag<DType::{NEW_FORMAT}>{{}});\n",
)


def write_overlay(folder: Path, edits: Sequence[Edit]) -> None:
    texts = {header: (ROOT / "core/include" / header).read_text() for header in (TABLE, VISITOR)}
    for header, after, text in edits:
        texts[header], matches = re.subn(after, rf"\g<0>{text}", texts[header])
        assert matches == 1, f"{header} has {matches} matches of {after!r}; update this test"
    for header, text in texts.items():
        (folder / header).parent.mkdir(parents=True, exist_ok=True)
        (folder / header).write_text(text)


def host_command(library: str) -> list[str]:
    """The compiler and flags with which the build compiles a library, plus -fsyntax-only."""
    database = Path(os.environ["TWINRANK_BUILD"]) / "compile_commands.json"
    commands = (entry["command"] for entry in json.loads(database.read_text()))
    words = shlex.split(next(line for line in commands if f"/twinrank_{library}.dir/" in line))
    # CMake ends each command with "-o OBJECT -c SOURCE".
    return [*words[: words.index("-o")], "-fsyntax-only"]


def nvcc_command(scratch: Path) -> list[str]:
    """nvcc has no -fsyntax-only. Stopping at the PTX is the nearest equivalent."""
    nvcc = os.environ.get("TWINRANK_NVCC")
    if not nvcc:
        pytest.skip("the GPU back end is not built")
    language = ["-x", "cu", "-std=c++20", "--extended-lambda", "--expt-relaxed-constexpr"]
    includes = [f"-I{ROOT}/cuda/src", f"-I{ROOT}/core/include"]
    return [nvcc, *language, *includes, "-arch=compute_80", "--ptx", "-o", f"{scratch}/unused.ptx"]


def compile_with(edits: Sequence[Edit], source: str, folder: Path) -> tuple[int, str]:
    """Compiles a source against edited headers. Returns the exit status and the diagnostics."""
    write_overlay(folder, edits)
    # Including the source from a stub lets headers be compiled in the same way as .cpp files.
    stub = folder / "stub.cpp"
    stub.write_text(f'#include "{ROOT / source}"\n')
    library = source.partition("/")[0]
    compiler, *flags = nvcc_command(folder) if library == "cuda" else host_command(library)
    result = subprocess.run(
        [compiler, f"-I{folder}", *flags, str(stub)],
        capture_output=True,
        text=True,
        check=False,
        env={**os.environ, "LC_ALL": "C"},
    )
    return result.returncode, result.stdout + result.stderr


def errors_in(diagnostics: str) -> list[str]:
    return [line for line in diagnostics.splitlines() if " error: " in line]


@pytest.mark.parametrize("source", PLACES.values(), ids=PLACES.keys())
def test_the_unchanged_overlay_compiles(source: str, tmp_path: Path) -> None:
    status, diagnostics = compile_with([], source, tmp_path)
    assert status == 0, diagnostics


def test_the_new_format_itself_compiles(tmp_path: Path) -> None:
    """The three edits are complete, so code that only reads the table needs nothing more."""
    edits = [ADD_ENUMERATOR, ADD_ROW, ADD_CASE]
    status, diagnostics = compile_with(edits, "core/src/numerics/dtype.cpp", tmp_path)
    assert status == 0, diagnostics


@pytest.mark.parametrize("source", PLACES.values(), ids=PLACES.keys())
def test_an_unhandled_float_does_not_compile(source: str, tmp_path: Path) -> None:
    status, diagnostics = compile_with([ADD_ENUMERATOR, ADD_ROW, ADD_CASE], source, tmp_path)
    assert status != 0, f"{source} compiles without handling the new format"
    # A visitor found no handler for the new format's tag, among handlers written in this source.
    # GCC says "no match for call", Clang "no matching function", and nvcc "no instance of".
    missing_handler = re.compile(r"no match for call|no matching function|no instance of")
    assert any(missing_handler.search(line) for line in errors_in(diagnostics)), diagnostics
    assert re.search(rf"FormatTag<[\w:]*DType::{NEW_FORMAT}>", diagnostics), diagnostics
    assert re.search(rf"^{re.escape(str(ROOT / source))}[:(]\d+", diagnostics, re.M), diagnostics


def test_an_enumerator_without_a_case_does_not_compile(tmp_path: Path) -> None:
    source = "core/src/numerics/tensor_cores.cpp"
    status, diagnostics = compile_with([ADD_ENUMERATOR], source, tmp_path)
    assert status != 0
    assert f"'{NEW_FORMAT}' not handled in switch" in errors_in(diagnostics)[0], diagnostics


def test_an_enumerator_without_a_row_does_not_compile(tmp_path: Path) -> None:
    source = "core/src/numerics/dtype.cpp"
    status, diagnostics = compile_with([ADD_ENUMERATOR, ADD_CASE], source, tmp_path)
    assert status != 0
    assert "every DType needs a row in kNumberFormats" in diagnostics, diagnostics
