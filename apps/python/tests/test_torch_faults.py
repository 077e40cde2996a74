import inspect
import os
import signal
import threading

import pytest
import torch
import torch.distributed as dist

import twinrank
from twinrank.torch import run


def site(program, text):
    lines, first = inspect.getsourcelines(program)
    (offset,) = (index for index, line in enumerate(lines) if text in line)
    return f"test_torch_faults.py:{first + offset}"


def report(program, world, error=twinrank.Fault):
    """It also checks that the program is quiet once its mistake is mended."""
    run(lambda rank: program(rank, False), world)
    with pytest.raises(error) as caught:
        run(lambda rank: program(rank, True), world)
    return str(caught.value)


def test_sends_outside_a_batch():
    def swap(rank, mistaken):
        x, y, peer = torch.ones(4), torch.ones(4), 1 - rank
        if mistaken:
            works = [dist.isend(x, peer), dist.irecv(y, peer)]
        else:
            batch = [dist.P2POp(dist.isend, x, peer), dist.P2POp(dist.irecv, y, peer)]
            works = dist.batch_isend_irecv(batch)
        for work in works:
            work.wait()

    text = report(swap, 2)
    assert "cycle 0 -> 1 -> 0" in text
    assert site(swap, "dist.isend(x") in text


def test_counts_that_differ():
    def add(rank, mistaken):
        if rank == 1 and mistaken:
            dist.all_reduce(torch.ones(8))
        else:
            dist.all_reduce(torch.ones(10))

    text = report(add, 2)
    for part in ("float32[8]", "float32[10]", site(add, "ones(8)"), site(add, "ones(10)")):
        assert part in text


class Dispatch(torch.autograd.Function):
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
    def experts(rank, mistaken):
        x = torch.ones(3, requires_grad=True)
        tokens = Dispatch.apply(x, [1, 1, 0, 1], [int(rank != 2)] * 4)
        if len(tokens) > 0 or not mistaken:
            tokens.sum().backward()

    text = report(experts, 4)
    assert "rank 2, which has returned" in text
    assert "ranks 0-1, 3: waiting in all_to_all_single" in text
    assert site(Dispatch, "(returned, gradient") in text


def test_types_that_differ():
    def lengths(rank, mistaken):
        if rank == 0 and mistaken:
            dist.all_to_all_single(torch.zeros(2).int(), torch.zeros(2).int())
        else:
            dist.all_to_all_single(torch.zeros(2).long(), torch.ones(2).long())

    text = report(lengths, 2)
    for part in ("int32", "int64", site(lengths, ".int()"), site(lengths, ".long()")):
        assert part in text


def test_an_odd_ring_picks_groups_by_parity():
    def ring(rank, mistaken):
        groups, before = [dist.new_group(), dist.new_group()], (rank - 1) % 3
        sending = dist.isend(torch.ones(1), (rank + 1) % 3, groups[rank % 2])
        parity = (rank + 1) % 2 if mistaken else before % 2
        dist.irecv(torch.ones(1), before, groups[parity]).wait()
        sending.wait()

    text = report(ring, 3)
    assert "Rank 0 waits for rank 2 on group '2'" in text
    assert "rank 2 is on group '1'" in text


def test_a_global_rank_as_an_index():
    def share(rank, mistaken):
        pair, _ = dist.new_subgroups(2)
        dist.broadcast(torch.ones(1), group=pair, group_src=rank // 2 * 2 if mistaken else 0)

    text = report(share, 4, twinrank.Error)
    assert "2 is outside a group of 2" in text
    assert site(share, "dist.broadcast") in text


def test_uneven_shards_in_an_even_collective():
    def gather(rank, mistaken):
        shard = torch.ones(7 if mistaken else 8).chunk(2)[rank]
        dist.all_gather([torch.empty_like(shard) for _ in range(2)], shard)

    text = report(gather, 2)
    assert "float32[4]" in text
    assert "float32[3]" in text


def test_a_call_that_nobody_waits_for_is_still_matched():
    with pytest.raises(twinrank.Fault, match="rank 1, which has returned"):
        run(lambda rank: rank == 0 and dist.isend(torch.ones(1), 1), 2)


@pytest.fixture
def leaves_torch_usable(tmp_path, monkeypatch):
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
    """A shell's background jobs start with the signal ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.usefixtures("leaves_torch_usable", "ctrl_c")
@pytest.mark.parametrize("step", [dist.barrier, int], ids=["communicating", "computing"])
def test_ctrl_c_ends_every_rank(step):
    def endless(rank):
        dist.barrier()
        if rank == 3:
            signal.raise_signal(signal.SIGINT)  # To this thread, as the system may choose.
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
            for seconds in (0.1, 1.2):
                threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT]).start()
            release.wait(20)
        dist.barrier()

    with pytest.raises(KeyboardInterrupt):
        run(stuck, 2)
    assert "press Ctrl-C again" in capfd.readouterr().err
    dist.init_process_group("gloo", f"file://{tmp_path}/own", rank=0, world_size=1)
    group = dist.group.WORLD
    release.set()
    for thread in set(threading.enumerate()) - earlier:
        thread.join()
    assert dist.group.WORLD is group
    dist.destroy_process_group()
