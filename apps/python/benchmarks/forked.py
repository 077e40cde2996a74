"""`forked.py N SCRIPT` runs a torch.distributed script on N processes, as a gloo baseline.

Importing torch once and then forking starts the ranks much faster than torchrun does.
"""

import multiprocessing
import os
import runpy
import socket
import sys

import torch


def run_rank(rank: int, script: str) -> None:
    os.environ["RANK"] = str(rank)
    torch.set_num_threads(1)
    runpy.run_path(script, run_name="__main__")


def main(world: int, script: str) -> int:
    # Binding port 0 finds a free port for the rendezvous.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.update(WORLD_SIZE=str(world), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    process = multiprocessing.get_context("fork").Process
    ranks = [process(target=run_rank, args=(rank, script)) for rank in range(world)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    return int(any(rank.exitcode for rank in ranks))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2]))
