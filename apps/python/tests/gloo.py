"""Runs a function on real gloo, with one process for each rank, as a reference for tests."""

import multiprocessing
import os
import pickle
import tempfile
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

TIMEOUT_SECONDS = 120


def _rank_main(fn, rank, world, folder):
    try:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=world)
        Path(folder, str(rank)).write_bytes(pickle.dumps(fn(rank)))
        dist.barrier()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def on_gloo(fn, world):
    """Calls `fn(rank)` on `world` forked processes, and returns the results in rank order."""
    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("fork").Process
        ranks = [process(target=_rank_main, args=(fn, r, world, folder)) for r in range(world)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(TIMEOUT_SECONDS)
            rank.kill()
        assert [rank.exitcode for rank in ranks] == [0] * world
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(world)]
