"""Describes the commands, their JSON and the Python package as facts, one a line.

A fact is a line such as "flag twinrank run --cluster VALUE". Each release's facts are stored in its
interface.txt. A later build must still give all of them, and may give more.
"""

import argparse
import contextlib
import hashlib
import inspect
import io
import json
import pkgutil
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tomllib

import twinrank
import twinrank.testing
import twinrank.torch
from under_test import HERE, ROOT, link_inputs, twinrank_json, twinrank_text

#: Command lines with their exit statuses. Together they print every key of JSON that a machine
#: without GPUs can. They run in order, in one folder.
_COMMANDS = """
0 --version
0 --help
2 run absent.h5
0 list
0 list moe
0 list dgx-h100
0 list rounding
0 list layout
0 generate all-gather-linear --world 2 --seed 1 -o one.h5
0 generate all-gather-linear --world 2 --seed 2 --set dp=2 bias=1 -o two.h5
0 run one.h5 --digests --cluster dgx-h100 -o one.h5
0 run two.h5 --digests -o two.h5
0 run fixtures/hopper/moe.h5 --cluster dgx-h100
0 compare one.h5 one.h5
1 compare one.h5 two.h5
1 compare one.h5 files/digests.h5
0 validate one.h5 fixtures/pytorch/moe-bf16.h5 -o report.html --junit report.xml
1 validate scaled.h5 misplaced.h5 non_finite.h5 missing.h5 tied.h5
1 validate scaled.h5 --bitwise
0 check all-reduce --cases 1
0 estimate moe --world 16 --cluster dgx-h100 --trace trace.json
0 estimate moe --world 16 --cluster dgx-h100 --save-trace moe.trace
0 estimate moe.trace --cluster gb200-nvl72
0 estimate job.trace --cluster dgx-h100
0 plan mixtral-8x7b --cluster dgx-h100,dgx-b200 --price 2,4 --seq 4K --tokens-per-step 1M \
    --max-gpus 64 --total-tokens 10B --deadline 30d --mtbf 50000h --precision fp8
0 plan llama-3-8b --cluster dgx-h100 --seq 8K --tokens-per-step 1M --max-gpus 32 --step-budget 10s \
    --emit megatron
0 plan llama-3-8b --cluster dgx-h100 --seq 8K --tokens-per-step 1M --max-gpus 32 --step-budget 10s \
    --price 2 --csv plan.csv -o plan.html
0 sweep all-reduce --world 8,16 --set dtype=float32,bfloat16 --cluster dgx-h100 --csv sweep.csv
0 collective all-reduce --world 16 --cluster dgx-h100 -b 8 -e 16
0 accuracy files/collectives.csv files/gemm.csv files/attention.csv --cluster dgx-h100
0 accuracy files/gemm.csv --cluster dgx-h100 --leave-out fifth
0 calibrate files/collectives.csv files/gemm.csv files/attention.csv --cluster dgx-h100 -o fit.toml
"""
#: Users' scripts compare these keys' values, so the values must stay the same too. "ph" is an
#: event's type in the Perfetto timeline.
_FIXED_VALUES = {"verdict", "kind", "arithmetic", "backend", "digest", "inputs_digest", "ph"}
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "list"}


def _json_facts(place: str, value: Any) -> Iterator[str]:
    """The path and type of every part of a JSON value. Each fact starts with `place`."""
    yield place
    if type(value) in _JSON_TYPES:
        yield f"{place}: {_JSON_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _json_facts(f"{place}.{key}", item)
            if key in _FIXED_VALUES:
                yield f"{place}.{key} = {item}"
    elif isinstance(value, list):
        for item in value:
            yield from _json_facts(f"{place}[]", item)


def _write_wrong_fixtures(folder: Path) -> None:
    """Outputs with injected faults, so that `validate` prints the keys that describe each fault."""
    faults: dict[str, Callable[[list[Any]], list[Any]]] = {
        "scaled": lambda ranks: [2 * y for y in ranks],
        "misplaced": lambda ranks: ranks[::-1],
        "non_finite": lambda ranks: [y * np.float32("nan") for y in ranks],
        "missing": lambda ranks: [ranks[0], 0 * ranks[1]],
    }
    fixture = twinrank.generate("all-gather-linear", world=2)
    correct = [rank["y"] for rank in twinrank.run(fixture.algorithm, fixture.inputs)]
    for name, inject in faults.items():
        fixture.outputs = [{"y": y} for y in inject(correct)]
        twinrank.write_fixture(folder / f"{name}.h5", fixture)
    # With equal router weights, every expert ties with every other.
    tied = twinrank.generate("moe", world=1, tokens=2, num_experts=4, top_k=2)
    tied.inputs[0]["gate_weight"] = np.ones_like(tied.inputs[0]["gate_weight"])
    outputs = twinrank.run("moe", tied.inputs, **tied.parameters)
    tied.outputs = [{"out": outputs[0]["out"] * np.float32(1.0000002)}]
    twinrank.write_fixture(folder / "tied.h5", tied)


def _output_facts(folder: Path) -> Iterator[str]:
    """The JSON keys and CSV columns that the command lines in _COMMANDS write."""
    _write_wrong_fixtures(folder)
    (folder / "job.trace").symlink_to(HERE / "0.2.0/files/job.trace")
    for line in _COMMANDS.strip().splitlines():
        status, command, *_ = line.split()
        output = twinrank_json(line.removeprefix(status), folder, int(status))
        yield from _json_facts(f"json {command} ", output)
    yield from _json_facts("json --trace ", json.loads((folder / "trace.json").read_text()))
    for command in ("plan", "sweep"):
        header = (folder / f"{command}.csv").read_text().splitlines()[0]
        yield from (f"csv {command} {column}" for column in header.split(","))


def _flag_facts() -> Iterator[str]:
    """Every flag in each command's help, and whether it takes a value."""
    for command in re.findall(r"^  ([a-z-]+)  ", twinrank_text("--help"), re.MULTILINE):
        # Boost prints "  -o [ --output ] FILE  help" or "  --json  help".
        pattern = r"^  (?:(-\w) \[ )?(--[\w-]+)(?: \])?( [A-Z])?"
        for short, long, value in re.findall(pattern, twinrank_text(command, "--help"), re.M):
            for flag in filter(None, (short, long)):
                yield f"flag twinrank {command} {flag}{' VALUE' if value else ''}"


def _option_facts(place: str, options: list[dict[str, Any]]) -> Iterator[str]:
    for option in options:
        yield f"{place} {option['name']}"
        if option["default"] is not None:
            yield f"{place} {option['name']} defaults to {option['default']}"
        if option["values"].startswith("one of "):
            for choice in option["values"].removeprefix("one of ").split(", "):
                yield f"{place} {option['name']} takes {choice}"


def _name_facts(folder: Path) -> Iterator[str]:
    """The names that flags take: algorithms and their settings, presets, models and so on."""
    listed = twinrank_json("list", folder) | twinrank_json("list rounding", folder)
    for kind in ("clusters", "models", "rounding"):
        yield from (f"{kind} {item['name']}" for item in listed[kind])
    yield from _option_facts("layout", twinrank_json("list layout", folder)["layout"])
    for algorithm in listed["algorithms"]:
        place = f"algorithm {algorithm['name']}"
        yield from _option_facts(place, algorithm["parameters"] + algorithm["sizes"])
        for side in ("inputs", "outputs"):
            yield from (f"{place} {side} {name}" for name in algorithm[side])


def _run_main(main: Callable[[], object], line: str) -> str:
    """Runs a Python command in this process, and returns its standard output."""
    with (
        mock.patch.object(sys, "argv", ["command", *line.split()]),
        contextlib.redirect_stdout(io.StringIO()) as output,
        contextlib.suppress(SystemExit),
    ):
        main()
    return output.getvalue()


def _python_command_facts(folder: Path) -> Iterator[str]:
    """The flags of the Python package's commands, and the JSON of twinrank-import."""
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    # That entry point only starts the C++ command.
    del scripts["twinrank"]
    mains = {name: pkgutil.resolve_name(entry) for name, entry in scripts.items()}
    mains["twinrank.torch"] = lambda: runpy.run_module("twinrank.torch", run_name="__main__")
    for name, main in mains.items():
        # The parser is asked, as the help leaves out the flags that are taken for torchrun's sake.
        with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help:
            _run_main(main, "--help")
        for action in print_help.call_args.args[0]._actions:
            for flag in action.option_strings:
                yield f"flag {name} {flag}{'' if action.nargs == 0 else ' VALUE'}"
    x = np.ones(2, np.float32)
    twinrank.save_rank(folder / "dump", "all-reduce", {"x": x}, {"y": x}, rank=0, world=1)
    for line in ("all-reduce dump", "all-reduce absent"):
        with contextlib.chdir(folder):
            output = _run_main(mains["twinrank-import"], f"{line} -o imported.h5 --json")
        yield from _json_facts("json twinrank-import ", json.loads(output))


def _signature_facts(place: str, function: Any) -> Iterator[str]:
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind == parameter.VAR_KEYWORD:
            yield f"{place} takes any keyword"
            continue
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{place} takes the keyword {parameter.name}"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{place} takes {parameter.name} at position {position}"
        if parameter.default is parameter.empty:
            yield f"{place} requires {parameter.name}"
        else:
            default = repr(parameter.default).replace(twinrank.__version__, "VERSION")
            yield f"{place} takes {parameter.name}={default}"


def _python_facts(folder: Path) -> Iterator[str]:
    """The package's public names and signatures, and the attributes of the objects it returns."""
    yield from _json_facts("python twinrank.__version__", twinrank.__version__)
    for module in (twinrank, twinrank.testing, twinrank.torch):
        for name in module.__all__:
            place, value = f"python {module.__name__}.{name}", getattr(module, name)
            yield place
            if inspect.isclass(value):
                yield from (f"{place} derives from {base.__name__}" for base in value.__mro__[1:-1])
            if inspect.isfunction(value) or value in (twinrank.Fixture, twinrank.Estimate):
                yield from _signature_facts(place, value)
    fixture = twinrank.read_fixture(folder / "files/digests.h5")
    estimate = twinrank.estimate("all-reduce", world=2, cluster="dgx-h100")
    validation = twinrank.validate_fixture(folder / "scaled.h5")
    results = twinrank.torch.Results()
    plan = twinrank.plan(
        "llama-3-8b",
        cluster="dgx-h100",
        seq="8K",
        tokens_per_step="1M",
        step_budget="10s",
        max_gpus=32,
    )
    for instance in (fixture, fixture.operations[0][0], estimate, validation, results, plan):
        # Results is a list, whose inherited methods are not twinrank's.
        for name in set(dir(instance)) - set(dir(list)):
            place, value = f"python {type(instance).__name__}.{name}", getattr(instance, name)
            if not name.startswith("_"):
                yield place
                if name == "details":
                    yield from (f"{place}.{key}" for key in value)
                if inspect.ismethod(value):
                    yield from _signature_facts(place, value)


def _fixture_facts() -> Iterator[str]:
    """Hashes of each HDF5 fixture's bytes and of what is read from it, so neither can change."""
    for path in (*ROOT.glob("data/fixtures/*/*.h5"), *HERE.glob("*/files/*.h5")):
        fixture = twinrank.read_fixture(path)
        content: list[Any] = [fixture.algorithm, fixture.producer, fixture.arithmetic]
        content.append(sorted(fixture.parameters.items()))
        content.append([[(x.label, x.digest) for x in rank] for rank in fixture.operations])
        for ranks in (fixture.inputs, fixture.outputs, fixture.exact):
            content.append(
                [
                    [
                        (name, x.dtype.name, x.shape, x.tobytes().hex())
                        for name, x in sorted(rank.items())
                    ]
                    for rank in ranks
                ]
            )
        stored, read = (
            hashlib.sha256(data).hexdigest()[:12]
            for data in (path.read_bytes(), json.dumps(content).encode())
        )
        yield f"fixture {path.relative_to(ROOT)} has the bytes {stored} and reads as {read}"


def facts(folder: Path) -> set[str]:
    """All that is true of the build under test. The commands write into the empty folder."""
    link_inputs(folder)
    # The order matters: _python_facts reads a fixture that _output_facts writes.
    return {
        *_flag_facts(),
        *_name_facts(folder),
        *_output_facts(folder),
        *_python_command_facts(folder),
        *_python_facts(folder),
        *_fixture_facts(),
    }
