"""Tests `twinrank.torch`, which runs each rank of a PyTorch program on a thread of one process.

The tests cover, in order: that each rank has its own copy of the state that a real process would
own, the predictions of time and memory, and the command `python -m twinrank.torch`.
"""

import argparse
import atexit
import functools
import io
import json
import logging
import os
import random
import signal
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed import init_process_group

import twinrank
from twinrank.torch import fused, run

# Module-level state, of which each rank must get its own copy.
counter = 0
history = []
weights = torch.zeros(2)


def add_to_weights(rank):
    weights.add_(rank)


def test_globals_are_each_ranks_own():
    def count(rank):
        global counter
        for _ in range(rank):
            counter += 1
            history.append(rank)
        add_to_weights(rank)
        dist.barrier()
        return counter, history, weights.tolist(), os.environ["RANK"]

    assert run(count, 3) == [(rank, [rank] * rank, [rank] * 2, str(rank)) for rank in range(3)]
    assert (counter, history, weights.tolist()) == (0, [], [0, 0])


class Parallel:
    """Keeps the rank in a class, in objects and in a cache, as training frameworks do."""

    rank = None

    def join(self, options, rank):
        Parallel.rank = self.rank = layout.rank = options.rank = rank
        cached_rank()
        dist.barrier()
        return Parallel.rank, self.rank, layout.rank, options.rank, cached_rank()


layout = Parallel()


@functools.cache
def cached_rank():
    return dist.get_rank()


def test_classes_objects_and_caches_are_each_ranks_own():
    trainer, options = Parallel(), argparse.Namespace()
    assert run(functools.partial(trainer.join, options), 3) == [(rank,) * 5 for rank in range(3)]
    assert (Parallel.rank, vars(trainer), vars(layout), vars(options)) == (None, {}, {}, {})


optimiser = torch.optim.SGD([weights], lr=1)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.5)


@pytest.mark.filterwarnings("ignore:Seems like")  # A copied optimiser no longer counts its steps.
def test_a_schedule_stays_with_its_ranks_optimiser():
    def step():
        optimiser.step()
        schedule.step()
        return optimiser.param_groups[0]["lr"]

    assert run(step, 2) == [0.5, 0.5]


def test_caught_warnings_are_each_ranks_own():
    def warn(rank):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            dist.barrier()
            warnings.warn(str(rank), stacklevel=1)
        return [str(each.message) for each in caught]

    filters = list(warnings.filters)
    assert run(warn, 4) == [["0"], ["1"], ["2"], ["3"]]
    assert warnings.filters == filters


def test_logging_is_each_ranks_own():
    def log(rank):
        logger, stream = logging.getLogger("training"), io.StringIO()
        logging.getLogger().setLevel(logging.ERROR if rank == 1 else logging.INFO)
        logging.disable(logging.INFO if rank == 2 else logging.NOTSET)
        logger.addHandler(logging.StreamHandler(stream))
        for _ in range(2):
            dist.barrier()
            logger.info(rank)
        return stream.getvalue().split()

    level = logging.root.level
    assert run(log, 4) == [["0", "0"], [], [], ["3", "3"]]
    assert (logging.root.level, logging.getLogger("training").handlers) == (level, [])


def test_each_rank_may_set_up_its_process(tmp_path, monkeypatch):
    def set_up(rank):
        signal.signal(signal.SIGTERM, print)
        torch.multiprocessing.set_start_method("spawn")
        torch.set_num_interop_threads(1)
        Path(str(rank)).mkdir()
        os.chdir(str(rank))
        atexit.register(dist.destroy_process_group)
        atexit.register(lambda: Path(f"left by {dist.get_rank()}").touch())
        atexit.unregister(atexit.register(pytest.fail))
        dist.barrier()

    monkeypatch.chdir(tmp_path)
    run(set_up, 2)
    assert sorted(map(str, Path().glob("*/*"))) == ["0/left by 0", "1/left by 1"]


def draw_from_each_generator():
    return torch.rand(1).item(), random.random(), np.random.rand()


def seed_all(seed):
    for seeder in (torch.manual_seed, random.seed, np.random.seed):
        seeder(seed)


def test_generators_are_each_ranks_own():
    def seeded():
        unseeded = draw_from_each_generator()
        seed_all(7)
        dist.barrier()
        return unseeded, draw_from_each_generator()

    seed_all(7)
    unseeded, after_seeding = zip(*run(seeded, 3), strict=True)
    assert len({value for values in unseeded for value in values}) == 9
    assert after_seeding == (draw_from_each_generator(),) * 3


def test_a_rank_starts_no_pool_of_threads():
    def count_new_threads(x):
        before = len(list(Path("/proc/self/task").iterdir()))
        x @ x.mT
        return len(list(Path("/proc/self/task").iterdir())) - before

    x = torch.ones(2, 16, 32)
    assert run(lambda: count_new_threads(x), 1) == [0]


def test_modes_are_each_ranks_own():
    def in_modes(rank):
        torch.set_default_dtype([torch.float64, torch.bfloat16][rank])
        with torch.set_grad_enabled(rank == 0):
            dist.barrier()
            return torch.is_grad_enabled(), torch.ones(1).dtype

    assert run(in_modes, 2) == [(True, torch.float64), (False, torch.bfloat16)]
    assert torch.get_default_dtype() == torch.float32


def test_a_function_may_set_up_its_own_group():
    def as_for_spawn(rank, world):
        init_process_group("nccl", "tcp://localhost:1", rank=rank, world_size=world)
        x = torch.ones(1)
        dist.all_reduce(x)
        dist.destroy_process_group()
        return x.item()

    assert run(as_for_spawn, 3) == [3, 3, 3]


def test_the_seed_decides_the_order_in_which_ranks_run():
    def order(seed):
        turns = []
        run(lambda rank: turns.append(rank), 8, seed=seed)
        return turns

    assert order(1) == order(1)
    assert order(1) != order(2)


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (dist.barrier, {"world": 0}, "world is 0"),
        (dist.barrier, {"world": 2, "trace": "t.json"}, "give a cluster"),
        (dist.barrier, {"world": 2, "cluster": "dgx-h10"}, "dgx-h100"),
        (lambda a, b, c: 0, {"world": 2}, "functools.partial"),
        (lambda: run(dist.barrier, 2), {"world": 2}, "under way"),
    ],
)
def test_refuses_bad_arguments(fn, options, message):
    with pytest.raises(twinrank.InputError, match=message):
        run(fn, **options)


def predicted(fn, world=1, **options):
    return run(fn, world, cluster="dgx-h100", **options).estimate


def test_communication_takes_as_long_as_the_built_in_all_reduce():
    inputs = [{"x": torch.ones(1 << 18)} for _ in range(16)]
    estimate = predicted(lambda rank: dist.all_reduce(inputs[rank]["x"]), 16)
    assert estimate.time_us == twinrank.estimate("all-reduce", inputs, cluster="dgx-h100").time_us


def test_waiting_late_hides_communication():
    x = torch.ones(1 << 20)

    def compute():
        for _ in range(20):
            x + 1

    def step(overlaps):
        work = dist.all_reduce(x, async_op=True)
        if not overlaps:
            work.wait()
        compute()
        work.wait()

    compute_us = predicted(compute).time_us
    exposed_us_if_late = predicted(lambda: step(overlaps=True), world=2).time_us - compute_us
    exposed_us_if_early = predicted(lambda: step(overlaps=False), world=2).time_us - compute_us
    # The transfer still slows the kernels beside it a little.
    assert 0 <= exposed_us_if_late < 0.3 * exposed_us_if_early


def test_a_fused_region_is_one_kernel_without_temporaries():
    x = torch.ones(1 << 22)

    def three_kernels():
        return ((x + 1) * 2).view(2, -1).neg()

    single, unfused, marked = map(predicted, (x.neg, three_kernels, fused()(three_kernels)))
    assert unfused.time_us == pytest.approx(3 * single.time_us, rel=1e-3)
    assert marked.time_us == single.time_us
    assert (unfused.peak_memory_bytes, marked.peak_memory_bytes) == (3 * x.nbytes, 2 * x.nbytes)
    assert "priced unfused code" in unfused.text
    assert "unfused" not in marked.text


def test_inference_mode_is_priced_as_no_grad_is():
    def layer():
        x = torch.nn.functional.linear(torch.ones(1, 2, 256, 64), torch.ones(64, 64))
        torch.nn.functional.scaled_dot_product_attention(x, x, x)

    inferring = predicted(torch.inference_mode()(layer))
    assert inferring.time_us == predicted(torch.no_grad()(layer)).time_us


def test_the_timeline_has_gemms_attention_and_their_source_lines(tmp_path):
    def layer():
        x = torch.ones(1, 2, 8, 4, requires_grad=True)
        y = torch.nn.functional.scaled_dot_product_attention(x, x, x @ x[0, 0, :4], is_causal=True)
        y.sum().backward()
        dist.all_reduce(x.grad)

    predicted(layer, 2, trace=tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    sites = {event["name"]: event["args"].get("site") for event in events}
    first = layer.__code__.co_firstlineno
    assert sites["all_reduce"] == f"test_torch_runs.py:{first + 4}"
    assert sites["_scaled_dot_product_flash_attention_for_cpu_backward"].endswith(f":{first + 3}")
    assert "mm" in sites


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Runs a script under `python -m twinrank.torch`, with "-n x" as the script's own arguments."""

    def run_script(source, *flags):
        Path("script.py").write_text(textwrap.dedent(source))
        command = [sys.executable, "-B", "-m", "twinrank.torch", *flags, "script.py", "-n", "x"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    monkeypatch.chdir(tmp_path)
    return run_script


def test_the_command_takes_torchruns_flags_and_gives_an_absolute_file(launch_here, tmp_path):
    result = launch_here("print(__file__)", "--nnodes=1", "--master_port", "1", "-n", "2")
    assert result.stdout.splitlines() == [str(tmp_path / "script.py")] * 2


@pytest.mark.parametrize("flags", [(), ("--threads",)], ids=["processes", "threads"])
def test_the_command_gives_each_rank_its_own_script_and_imports(launch, flags):
    Path("state.py").write_text(
        "import torch.distributed as dist\n"
        "dist.barrier()\n"
        "class State:\n"
        "    rank = dist.get_rank()\n"
    )
    source = """
        import dataclasses, os, sys
        import torch.distributed as dist

        @dataclasses.dataclass
        class Note:
            rank: int

        if __name__ == "__main__":
            dist.init_process_group("nccl")
            from state import State
            if os.environ["LOCAL_RANK"] != "0":
                sys.stdout = open(os.devnull, "w")
            notes = [None] * int(os.environ["WORLD_SIZE"])
            dist.all_gather_object(notes, Note(State.rank))
            print(notes, sys.argv[1:])
            sys.exit(0)
    """
    result = launch(source, "-n", "3", "--cluster", "dgx-h100", *flags)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[:2] == [
        "[Note(rank=0), Note(rank=1), Note(rank=2)] ['-n', 'x']",
        "Predicted on dgx-h100, not measured",
    ]


def test_the_commands_help_is_no_failure():
    command = [sys.executable, "-m", "twinrank.torch", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--compare-with" in result.stdout
    assert not result.stderr


def test_the_command_reports_a_hang(launch_here):
    source = """
        import torch.distributed as dist
        dist.init_process_group()
        if dist.get_rank() > 0:
            dist.barrier()
    """
    result = launch_here(source, "--nproc-per-node=3")
    assert result.returncode == 1
    assert result.stderr.startswith("twinrank.torch: deadlock")
    assert "script.py:5" in result.stderr


def test_the_command_shows_a_ranks_traceback(launch_here):
    result = launch_here("import os\n1 / (int(os.environ['RANK']) - 1)", "-n", "2")
    assert result.returncode == 1
    assert result.stderr.splitlines()[1].endswith('script.py", line 2, in <module>')
    assert "Raised on rank 1 of 2." in result.stderr


def test_the_command_refuses_an_old_torch_and_tries_a_new_one(launch_here, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.11.0")
    result = launch_here("", "-n", "2")
    assert result.returncode == 3
    assert "tested with 2.12 to 2.16, but this is 2.11.0" in result.stderr
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    result = launch_here("", "-n", "2")
    assert result.returncode == 0
    assert result.stderr.startswith("twinrank.torch: warning: ")
