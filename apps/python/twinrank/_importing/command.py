import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import _native
from .._commands import Parser, exit_status_for
from .._fixture import PRODUCER
from .._native import Error, InputError
from .._parameters import whole_number
from .assembly import Assembly, Naming
from .discovery import Source, find_sources, with_ranks
from .formats import READERS

_EXAMPLE = """Example:
  twinrank-import ring-attention-forward dump/ --set causal=1 --map lse=softmax_lse -o ring.h5
"""


def _parser() -> Parser:
    parser = Parser(
        prog="twinrank-import",
        description="Make a fixture from a file or folder for each rank, such as rank_3.pt or\n"
        f"rank10/. It reads {', '.join(READERS)}.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )

    def several(flag: str, metavar: str, text: str, kind: type = str) -> None:
        parser.add_argument(
            flag, metavar=metavar, help=text, type=kind, nargs="+", action="extend", default=[]
        )

    parser.add_argument("algorithm", metavar="ALGORITHM", help="one from `twinrank list`")
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="*", help="files or folders")
    parser.add_argument("-o", "--output", metavar="F.h5", type=Path, required=True, help="to write")
    several("--inputs", "PATH", "files or folders that hold only inputs", Path)
    several("--outputs", "PATH", "files or folders that hold only outputs", Path)
    several("--shared", "PATH", "files or folders whose tensors every rank has", Path)
    several("--set", "K=V", "parameters, which `twinrank list ALGORITHM` shows")
    several("--map", "YOURS=OURS", "rename tensors or parameters")
    several("--ignore", "NAME", "leave these out; * matches anything")
    several("--bfloat16", "NAME", "these 16-bit integers are bfloat16's bits; * matches anything")
    parser.add_argument(
        "--world", metavar="N", type=int, help="refuse unless all N ranks are there"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    parser.add_argument("--version", action="version", version=PRODUCER)
    return parser


def _pairs(flag: str, words: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, _, value = word.rpartition("=")
        if not name or not value:
            raise InputError(f"{flag} has {word!r}; write two parts with = between them")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name!r} twice; give it once")
    return pairs


def _sources(flags: argparse.Namespace) -> tuple[list[Source], list[Path]]:
    """The files to read, shared ones first, and those that belong to no rank."""
    shared = find_sources(flags.shared)
    taken = {source.identity for source in shared}
    ranked: list[Source] = []
    unranked: list[Path] = []
    for paths, role in ((flags.inputs, "input"), (flags.outputs, "output"), (flags.paths, None)):
        found = {source.identity: source for source in find_sources(paths, role)}
        fresh = [source for path, source in found.items() if path not in taken]
        taken |= found.keys()
        ranked += with_ranks(fresh)
        read = {source.path for source in ranked}
        unranked += [source.path for source in fresh if source.path not in read]
    if not ranked:
        raise InputError("no rank's files are named; name their folder after the algorithm")
    for path in set(unranked) & {*flags.paths, *flags.inputs, *flags.outputs}:
        raise InputError(f"{path}: its path gives no rank; if all ranks have it, use --shared")
    inputs = [("tensors", source.path) for source in shared + ranked]
    _native.check_output_file("--output", "fixture", flags.output, inputs)
    target = flags.output.resolve()
    ranked.sort(key=lambda source: source.rank or 0)
    return shared + ranked, [path for path in unranked if path.resolve() != target]


def _import(flags: argparse.Namespace) -> dict[str, Any]:
    algorithm = _native.find_algorithm(flags.algorithm)
    naming = Naming(_pairs("--map", flags.map), flags.ignore, flags.bfloat16)
    assembly = Assembly(algorithm, naming, _pairs("--set", flags.set))
    world_size = None if flags.world is None else whole_number("--world", flags.world, 1)
    _native.require_writable(flags.output)
    sources, unread = _sources(flags)
    for source in sources:
        assembly.add(source)
    fixture = assembly.fixture(world_size)
    fixture.producer = f"imported by {PRODUCER}"
    _native.write_fixture(flags.output, fixture)
    return {
        "algorithm": algorithm.name,
        "world_size": len(fixture.inputs),
        "parameters": fixture.parameters,
        "inputs": sorted({name for rank in fixture.inputs for name in rank}),
        "outputs": sorted({name for rank in fixture.outputs for name in rank}),
        "ignored": sorted(assembly.ignored),
        "unread_files": [str(path) for path in unread],
        "output": str(flags.output),
    }


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _text(report: dict[str, Any]) -> str:
    settings = " ".join(f"{name}={value}" for name, value in report["parameters"].items())
    ranks = f"{report['world_size']} rank{'s' * (report['world_size'] != 1)}"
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
            if os.fsencode(word).decode(errors="replace") != word:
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
