"""Tests that the command's ranks behave as processes, and end when they should."""

import ast
import graphlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import twinrank.torch

WORK = """
        import random, time
        dist.init_process_group("nccl")
        x = torch.randn(1 << 19, device="cuda")
        for step in range(3):
            time.sleep(random.SystemRandom().random() / 50)
            dist.all_reduce(x.mul_(0.3))
            print(rank, x.sum().item())
"""


def test_the_output_and_the_trace_do_not_depend_on_the_schedule(on_gpus):
    def run(*flags):
        result = on_gpus(WORK, 4, "--cluster", "dgx-h100", "--save-trace", "t", *flags)
        return result.stdout, Path("t").read_bytes()

    first = run()
    assert run() == first
    assert sorted(run("--threads")[0].splitlines()) == sorted(first[0].splitlines())


def test_the_lowest_of_several_failures_is_reported_last(on_gpus):
    source = """
        import time
        time.sleep(0.2 * (rank == 1))
        print("from", rank, end="", file=sys.stderr)
        assert rank == 0
    """
    text = on_gpus(source, 3, fails=True).stderr
    assert text.index("from 2") < text.index("\nTraceback")
    assert text.endswith("AssertionError\nRaised on rank 1 of 3.\n")


@pytest.mark.parametrize(
    ("death", "text"),
    [("os.kill(os.getpid(), 9)", "was killed by SIGKILL"), ("os._exit(7)", "exited with status 7")],
)
def test_a_rank_that_dies_is_named(on_gpus, death, text):
    source = f"""
        dist.init_process_group("nccl")
        rank == 2 and {death}
        dist.barrier()
    """
    assert f"twinrank.torch: rank 2 {text}" in on_gpus(source, 3, fails=True).stderr


def test_a_rank_may_wait_on_the_store_for_one_that_communicates(on_gpus, monkeypatch):
    monkeypatch.setattr("twinrank.torch._processes.parent._PATIENCE_SECONDS", 0.1)
    source = """
        dist.init_process_group("nccl")
        pair, store = dist.new_group([0, 1]), dist.distributed_c10d._get_default_store()
        if rank < 2:
            dist.barrier(pair)
            store.set("word", "met")
        print(store.get("word").decode())
    """
    assert on_gpus(source, 3).stdout.split() == ["met"] * 3


def test_a_rank_ends_as_a_process_does(on_gpus):
    source = """
        import atexit
        log = open(f"{rank}.log", "w")
        atexit.register(log.write, "last")
        loader = torch.utils.data.DataLoader(range(4), num_workers=1, pin_memory=True)
        log.write(f"{int(sum(loader))} ")
    """
    on_gpus(source, 2, "--cluster", "dgx-h100")
    assert Path("1.log").read_text() == "6 last"


def test_a_script_that_spawns_its_ranks(launch_here):
    source = """
        import torch
        def work(rank, world):
            torch.distributed.init_process_group("nccl", rank=rank, world_size=world)
            print(rank, world)
        world = torch.cuda.device_count()
        torch.multiprocessing.spawn(work, [world], world)
    """
    assert launch_here(source, "-n", "2").stdout == "0 2\n1 2\n"


def test_threads_take_over_where_processes_do_not_fit(on_gpus, monkeypatch):
    monkeypatch.setattr("twinrank.torch._processes.launch._BYTES_PER_RANK", 1 << 60)
    result = on_gpus("\nprint(os.getpid())", 2)
    assert result.stdout.split() == [str(os.getpid())] * 2
    assert "so the ranks are threads" in result.stderr


@pytest.fixture
def start(tmp_path):
    """Starts the command itself on two ranks, with a folder of installed packages."""

    def start_script(source, **packages):
        (installed := tmp_path / "site-packages").mkdir()
        for name, text in packages.items():
            (installed / f"{name}.py").write_text(text)
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        paths = os.pathsep.join([str(installed), os.environ.get("PYTHONPATH", "")])
        return subprocess.Popen(
            [sys.executable, "-B", "-m", "twinrank.torch", "-n", "2", "script.py"],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": paths},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A shell's background jobs start with Ctrl-C ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return start_script


def test_a_package_is_imported_once_unless_it_reads_its_rank(start):
    command = start(
        "import shared, own; print(shared.process, own.rank)",
        shared="import os; process = os.getpid()",
        own="import os; rank = os.environ.get('RANK')",
    )
    assert command.communicate()[0].splitlines() == [f"{command.pid} 0", f"{command.pid} 1"]


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_no_rank_outlives_the_command(start, number):
    command = start("""
        import os, torch.distributed as dist
        dist.init_process_group("gloo")
        print(os.getpid())
        dist.barrier()
        while True: pass
    """)
    ranks = [int(command.stdout.readline()) for _ in range(2)]
    time.sleep(0.3)
    command.send_signal(number)
    error = command.communicate()[1]
    deadline = time.monotonic() + 10
    while any(map(is_running, ranks)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(map(is_running, ranks))
    if number == signal.SIGINT:
        assert command.returncode == 130
        assert error.startswith("twinrank.torch: interrupted. Rank 0 was at ")


def test_the_package_has_no_import_cycle():
    imports = {}
    for path in Path(twinrank.torch.__file__).parent.rglob("*.py"):
        nodes = [
            each for each in ast.walk(ast.parse(path.read_text())) if getattr(each, "level", 0)
        ]
        bases = [
            path.parents[each.level - 1].joinpath(*(each.module or "").split(".")) for each in nodes
        ]
        names = [
            base / alias.name
            for base, each in zip(bases, nodes, strict=True)
            for alias in each.names
        ]
        imports[path.with_suffix("")] = {*bases, *names}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > len(imports) > 0
