"""The flags and the printed summary of `twinrank-import`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import _native
from .._commands import Parser, exit_status_for
from .._fixture import PRODUCER
from .._native import Error, InputError
from .._parameters import whole_number
from .._reading import is_utf8
from .builder import FixtureBuilder, NameFlags
from .discovery import Source, find_sources, with_ranks
from .formats import READERS

_EXAMPLE = """Example:
  twinrank-import ring-attention-forward dump/ --set causal=1 --map lse=softmax_lse -o ring.h5
"""

#: The formats that files often hold as raw bits. Each has a flag of its name.
_RAW_FORMATS = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


def _parser() -> Parser:
    parser = Parser(
        prog="twinrank-import",
        description="Make a fixture from the tensors that a real job saved, with a file or\n"
        "a folder for each rank, such as rank_3.pt or rank10/.\n"
        f"Formats: {', '.join(READERS)}.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )

    def add_list_flag(flag: str, metavar: str, text: str, kind: type = str) -> None:
        parser.add_argument(
            flag, metavar=metavar, help=text, type=kind, nargs="+", action="extend", default=[]
        )

    parser.add_argument("algorithm", metavar="ALGORITHM", help="a name from `twinrank list`")
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="*", help="files or folders")
    parser.add_argument(
        "-o", "--output", metavar="F.h5", type=Path, required=True, help="the fixture to write"
    )
    add_list_flag("--inputs", "PATH", "files or folders that hold only inputs", Path)
    add_list_flag("--outputs", "PATH", "files or folders that hold only outputs", Path)
    add_list_flag("--shared", "PATH", "files or folders whose tensors every rank has", Path)
    add_list_flag("--set", "K=V", "parameters, which `twinrank list ALGORITHM` shows")
    add_list_flag(
        "--map", "YOURS=OURS", "rename your tensors or parameters to the algorithm's names"
    )
    add_list_flag("--ignore", "NAME", "names to leave out; * is a wildcard")
    for dtype in _RAW_FORMATS:
        help_text = f"integer tensors that hold raw {dtype} bits; * is a wildcard"
        add_list_flag(f"--{dtype.replace('_', '-')}", "NAME", help_text)
    parser.add_argument(
        "--world",
        metavar="N",
        type=int,
        help="the world size; fail if any of the N ranks is missing",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    parser.add_argument("--version", action="version", version=PRODUCER)
    return parser


def _pairs(flag: str, words: list[str]) -> dict[str, str]:
    """Parses the NAME=VALUE words of --set or --map."""
    pairs: dict[str, str] = {}
    for word in words:
        name, _, value = word.rpartition("=")
        if not name or not value:
            raise InputError(f"{flag} has {word!r}; write NAME=VALUE")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name!r} twice; give it once")
    return pairs


def _sources(flags: argparse.Namespace) -> tuple[list[Source], list[Path]]:
    """Returns the files to read, with the shared files first, and the files that have no rank."""
    shared = find_sources(flags.shared)
    seen = {source.identity for source in shared}
    ranked: list[Source] = []
    unranked: list[Path] = []
    # A file belongs to the first flag that names it, so --outputs can single out files in a PATH.
    for paths, role in ((flags.inputs, "input"), (flags.outputs, "output"), (flags.paths, None)):
        found = {source.identity: source for source in find_sources(paths, role)}
        new = [source for path, source in found.items() if path not in seen]
        seen |= found.keys()
        ranked += with_ranks(new)
        ranked_paths = {source.path for source in ranked}
        unranked += [source.path for source in new if source.path not in ranked_paths]
    if not ranked:
        raise InputError("no files to import; give their folder after the algorithm's name")
    # A file without a rank is skipped if it was found in a folder, but refused if it was named.
    for path in set(unranked) & {*flags.paths, *flags.inputs, *flags.outputs}:
        raise InputError(
            f"{path}: the path does not contain a rank; if all ranks share the file, use --shared"
        )
    inputs = [("tensors", source.path) for source in shared + ranked]
    _native.check_output_files([("--output", "fixture", flags.output)], inputs)
    # The fixture of an earlier import may lie in the folder, and is not reported as unread.
    target = flags.output.resolve()
    ranked.sort(key=lambda source: source.rank or 0)
    return shared + ranked, [path for path in unranked if path.resolve() != target]


def _import(flags: argparse.Namespace) -> dict[str, Any]:
    """Writes the fixture, and returns the summary that --json prints."""
    algorithm = _native.find_algorithm(flags.algorithm)
    raw_bits = {dtype: getattr(flags, dtype) for dtype in _RAW_FORMATS}
    naming = NameFlags(_pairs("--map", flags.map), flags.ignore, raw_bits)
    builder = FixtureBuilder(algorithm, naming, _pairs("--set", flags.set))
    world_size = None if flags.world is None else whole_number("--world", flags.world, 1)
    _native.require_writable(flags.output)
    sources, unread = _sources(flags)
    for source in sources:
        builder.add(source)
    fixture = builder.fixture(world_size)
    fixture.producer = f"imported by {PRODUCER}"
    _native.write_fixture(flags.output, fixture)
    return {
        "algorithm": algorithm.name,
        "world_size": len(fixture.inputs),
        "parameters": fixture.parameters,
        "inputs": sorted({name for rank in fixture.inputs for name in rank}),
        "outputs": sorted({name for rank in fixture.outputs for name in rank}),
        "ignored": sorted(builder.ignored),
        "unread_files": [str(path) for path in unread],
        "output": str(flags.output),
    }


def _printable(text: str) -> str:
    """Escapes control characters, since names from files are printed to a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _text(report: dict[str, Any]) -> str:
    settings = " ".join(f"{name}={value}" for name, value in report["parameters"].items())
    ranks = "1 rank" if report["world_size"] == 1 else f"{report['world_size']} ranks"
    lines = [f"{report['algorithm']} on {ranks}: {settings}"]
    for label, names, remark in (
        ("inputs", report["inputs"], ""),
        ("outputs", report["outputs"] or ["none"], ""),
        ("ignored", report["ignored"], ""),
        ("not read", report["unread_files"], " (no rank in the path; see --shared)"),
        ("wrote", [report["output"]], ""),
    ):
        if names:
            lines.append(f"  {label:10}{', '.join(names)}{remark}")
    return "\n".join(map(_printable, lines))


def main(words: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    try:
        flags = _parser().parse_intermixed_args(words)
        for word in (flags.algorithm, *flags.set, *flags.map):
            if not is_utf8(word):
                raise InputError(f"{word!r} is not UTF-8; type it again")
        report = _import(flags)
    except (Error, MemoryError) as error:
        status = exit_status_for(error)
        message = _printable(str(error))
        if isinstance(error, MemoryError):
            status, message = 3, "out of memory; import on a larger machine"
        print(f"twinrank-import: {message}", file=sys.stderr)
        if "--json" in words:
            print(json.dumps({"error": message, "exit_status": status}, indent=2))
        return status
    print(json.dumps(report, indent=2) if flags.json else _text(report))
    return 0
