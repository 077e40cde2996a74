"""Tests how `twinrank.torch.run` reports bugs in PyTorch code, and how it stops after one.

The first tests each make a common distributed mistake, and check that the report of the deadlock or
mismatch names the ranks and source lines. The rest end a run by an exception or by Ctrl-C.
"""

import inspect
import os
import signal
import threading

import pytest
import torch
import torch.distributed as dist

import twinrank
from twinrank.torch import run


def line_of(program, text):
    """The "file:line" of the only line of `program` that contains `text`."""
    lines, first = inspect.getsourcelines(program)
    (offset,) = (index for index, line in enumerate(lines) if text in line)
    return f"test_torch_faults.py:{first + offset}"


def error_text(program, world, error=twinrank.Fault):
    """The error message from `program` with its bug. Without the bug, it must run cleanly."""
    run(lambda rank: program(rank, has_bug=False), world)
    with pytest.raises(error) as caught:
        run(lambda rank: program(rank, has_bug=True), world)
    return str(caught.value)


# As in NCCL, each receive queues behind its rank's send, which waits for the peer's receive.
def test_sends_outside_a_batch():
    def swap(rank, has_bug):
        x, y, peer = torch.ones(4), torch.ones(4), 1 - rank
        if has_bug:
            works = [dist.isend(x, peer), dist.irecv(y, peer)]
        else:
            batch = [dist.P2POp(dist.isend, x, peer), dist.P2POp(dist.irecv, y, peer)]
            works = dist.batch_isend_irecv(batch)
        for work in works:
            work.wait()

    text = error_text(swap, 2)
    assert "cycle 0 -> 1 -> 0" in text
    assert line_of(swap, "dist.isend(x") in text


def test_counts_that_differ():
    def add(rank, has_bug):
        if rank == 1 and has_bug:
            dist.all_reduce(torch.ones(8))
        else:
            dist.all_reduce(torch.ones(10))

    text = error_text(add, 2)
    for part in ("float32[8]", "float32[10]", line_of(add, "ones(8)"), line_of(add, "ones(10)")):
        assert part in text


def test_a_barrier_is_reported_without_a_tensor():
    def log(rank, has_bug):
        if rank == 0 and has_bug:
            dist.all_reduce(torch.ones(1))
        dist.barrier()

    assert f"ranks 1-2: barrier at {line_of(log, 'dist.barrier')}" in error_text(log, 3)


class Dispatch(torch.autograd.Function):
    """An MoE's token dispatch: an all-to-all, whose backward pass is the reverse all-to-all."""

    @staticmethod
    def forward(context, x, sent, received):
        context.counts = sent, received
        arrived = x.new_empty(sum(received))
        dist.all_to_all_single(arrived, x, received, sent)
        return arrived

    @staticmethod
    def backward(context, gradient):
        sent, received = context.counts
        returned = gradient.new_empty(sum(sent))
        dist.all_to_all_single(returned, gradient, sent, received)
        return returned, None, None


def test_a_rank_without_tokens_skips_the_backward_pass():
    def experts(rank, has_bug):
        x = torch.ones(3, requires_grad=True)
        # Every rank sends one token to each of ranks 0, 1 and 3, so rank 2 receives none.
        tokens = Dispatch.apply(x, [1, 1, 0, 1], [int(rank != 2)] * 4)
        if len(tokens) > 0 or not has_bug:
            tokens.sum().backward()

    text = error_text(experts, 4)
    assert "rank 2, which has returned" in text
    assert "ranks 0-1, 3: waiting in all_to_all_single" in text
    assert line_of(Dispatch, "(returned, gradient") in text


def test_types_that_differ():
    def lengths(rank, has_bug):
        if rank == 0 and has_bug:
            dist.all_to_all_single(torch.zeros(2).int(), torch.zeros(2).int())
        else:
            dist.all_to_all_single(torch.zeros(2).long(), torch.ones(2).long())

    text = error_text(lengths, 2)
    for part in ("int32", "int64", line_of(lengths, ".int()"), line_of(lengths, ".long()")):
        assert part in text


def test_an_odd_ring_picks_groups_by_parity():
    def ring(rank, has_bug):
        groups, previous = [dist.new_group(), dist.new_group()], (rank - 1) % 3
        sending = dist.isend(torch.ones(1), (rank + 1) % 3, groups[rank % 2])
        # The bug assumes that neighbours differ in parity, which ranks 2 and 0 do not.
        parity = (rank + 1) % 2 if has_bug else previous % 2
        dist.irecv(torch.ones(1), previous, groups[parity]).wait()
        sending.wait()

    text = error_text(ring, 3)
    assert "Rank 0 waits for rank 2 on group '2'" in text
    assert "rank 2 is on group '1'" in text


def test_a_global_rank_as_an_index():
    def broadcast_in_pairs(rank, has_bug):
        pair, _ = dist.new_subgroups(2)
        dist.broadcast(torch.ones(1), group=pair, group_src=rank // 2 * 2 if has_bug else 0)

    text = error_text(broadcast_in_pairs, 4, twinrank.Error)
    assert "2 is outside a group of 2" in text
    assert line_of(broadcast_in_pairs, "dist.broadcast") in text


def test_uneven_shards_in_an_even_collective():
    def gather(rank, has_bug):
        shard = torch.ones(7 if has_bug else 8).chunk(2)[rank]
        dist.all_gather([torch.empty_like(shard) for _ in range(2)], shard)

    text = error_text(gather, 2)
    assert "float32[4]" in text
    assert "float32[3]" in text


def test_a_call_that_nobody_waits_for_is_still_matched():
    with pytest.raises(twinrank.Fault, match="rank 1, which has returned"):
        run(lambda rank: rank == 0 and dist.isend(torch.ones(1), 1), 2)


@pytest.fixture
def leaves_torch_usable(tmp_path, monkeypatch):
    """Checks after a test that no thread is left, and that simulated and real groups both work."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    threads, compute_threads = threading.active_count(), torch.get_num_threads()
    yield
    assert (threading.active_count(), torch.get_num_threads()) == (threads, compute_threads)
    assert run(dist.barrier, 2) == [None, None]
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    assert type(dist.group.WORLD) is dist.ProcessGroup
    dist.all_reduce(torch.ones(1))
    dist.destroy_process_group()


@pytest.mark.usefixtures("leaves_torch_usable")
@pytest.mark.parametrize("seed", range(3))
def test_an_exception_ends_every_rank(seed):
    def fail_in_training(rank):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        try:
            if rank == 5:
                raise KeyError("mine")
            model(torch.ones(2)).sum().backward()
        finally:
            if rank != 5:
                dist.barrier()

    with pytest.raises(KeyError, match="mine") as caught:
        run(fail_in_training, 8, seed=seed)
    assert caught.value.__notes__ == ["Raised on rank 5 of 8."]


@pytest.fixture
def ctrl_c():
    """Makes SIGINT raise KeyboardInterrupt, as a shell's background jobs start with it ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


# `int()` stands for computation: rank 3 then loops for ever without calling torch.distributed.
@pytest.mark.usefixtures("leaves_torch_usable", "ctrl_c")
@pytest.mark.parametrize("step", [dist.barrier, int], ids=["communicating", "computing"])
def test_ctrl_c_ends_every_rank(step):
    def endless(rank):
        dist.barrier()
        if rank == 3:
            # The kernel may deliver Ctrl-C to any thread, so this sends it to the rank's own.
            signal.raise_signal(signal.SIGINT)
        while rank == 3 or step is dist.barrier:
            step()
        dist.barrier()

    with pytest.raises(KeyboardInterrupt) as caught:
        run(endless, 8)
    if step is int:
        assert caught.value.__notes__[0].startswith(f"Rank 3 was at {__file__}:")


@pytest.mark.usefixtures("leaves_torch_usable", "ctrl_c")
def test_a_rank_that_a_second_ctrl_c_abandons_does_no_harm_later(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr("twinrank.torch._threads._PATIENCE_SECONDS", 0.05)
    release, earlier = threading.Event(), set(threading.enumerate())

    def stuck(rank):
        dist.barrier()
        if rank == 0:
            # Two Ctrl-Cs arrive while the rank is blocked where nothing can interrupt it.
            for seconds in (0.1, 1.2):
                threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT]).start()
            release.wait(20)
        dist.barrier()

    with pytest.raises(KeyboardInterrupt):
        run(stuck, 2)
    assert "press Ctrl-C again" in capfd.readouterr().err
    dist.init_process_group("gloo", f"file://{tmp_path}/own", rank=0, world_size=1)
    group = dist.group.WORLD
    # The abandoned rank now wakes and unwinds, and must leave the new, real process group alone.
    release.set()
    for thread in set(threading.enumerate()) - earlier:
        thread.join()
    assert dist.group.WORLD is group
    dist.destroy_process_group()
