"""Tests each torch.distributed call under `twinrank.torch.run`, which simulates the ranks.

Results must equal those of real gloo processes bit for bit, and a call that is wrong or unsupported
must raise an error that says so.
"""

import functools
import threading

import pytest
import torch
import torch.distributed as dist
from gloo import on_gloo
from torch.utils._pytree import tree_map_only
from torch_programs import PROGRAMS, WORLD, numbers

import twinrank
from twinrank.torch import run

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def bits(tensor):
    """A tensor's dtype, shape and bytes, in a form that `==` compares exactly."""
    flat = tensor.detach().flatten().clone(memory_format=torch.contiguous_format)
    return tensor.dtype, tuple(tensor.shape), flat.view(torch.uint8).tolist()


def bits_from(program, rank):
    return tree_map_only(torch.Tensor, bits, program(rank))


@pytest.fixture(scope="module")
def from_gloo():
    return on_gloo(lambda rank: {each.__name__: bits_from(each, rank) for each in PROGRAMS}, WORLD)


@pytest.mark.parametrize(("seed", "cluster"), [(0, None), (1, None), (2, "dgx-h100")])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_gives_the_same_bits_as_gloo(from_gloo, program, seed, cluster):
    # The seed changes the order in which ranks run, and a cluster turns on tracing.
    results = run(functools.partial(bits_from, program), WORLD, seed=seed, cluster=cluster)
    assert results == [rank[program.__name__] for rank in from_gloo]


def test_sums_as_the_built_in_all_reduce_does_in_any_schedule():
    inputs = twinrank.generate("all-reduce", world=7, dtype="bfloat16", as_torch=True).inputs

    def all_reduce(rank):
        x = inputs[rank]["x"].clone()
        dist.all_reduce(x)
        return bits(x)

    expected = [bits(rank["y"]) for rank in twinrank.run("all-reduce", inputs)]
    assert [run(all_reduce, 7, seed=seed) for seed in range(3)] == [expected] * 3


@pytest.mark.parametrize(
    "dtype", [torch.int16, torch.uint32, torch.float8_e4m3fn, torch.complex128, torch.bool], ids=str
)
def test_moves_any_type_through_strided_buffers(dtype):
    def swap(rank):
        received = torch.zeros(3, 4, dtype=dtype).T
        dist.all_to_all_single(received, numbers(rank, 4, 6, dtype=dtype)[:, ::2])
        return bits(received)

    for rank, received in enumerate(run(swap, 2)):
        rows = [numbers(peer, 4, 6)[2 * rank : 2 * rank + 2, ::2] for peer in range(2)]
        assert received == bits(torch.cat(rows).to(dtype))


def test_takes_uneven_lists_as_nccl_does():
    def uneven(rank):
        parts, shard = [torch.empty(size) for size in range(3)], torch.empty(rank)
        dist.all_gather(parts, torch.full([rank], float(rank)))
        dist.reduce_scatter(shard, parts)
        return torch.cat(parts).tolist(), shard.tolist()

    assert run(uneven, 3) == [([1, 2, 2], shard) for shard in ([], [3], [6, 6])]


def test_reads_the_input_at_the_call_and_writes_the_result_at_the_wait():
    def reuse(_rank):
        x = torch.ones(1)
        work = dist.all_reduce(x, async_op=True)
        x.fill_(100)
        dist.barrier(dist.new_group())
        before = x.item()
        work.wait()
        return before, x.item()

    assert run(reuse, 3) == [(100, 3)] * 3


def test_writes_parameters_without_disturbing_autograd():
    def differentiate(rank):
        x = torch.full([2, 2], float(rank)).T.requires_grad_()
        y = (x * x).sum()
        dist.broadcast(x, 1)
        y.backward()
        return x.grad.sum().item()

    # The broadcast makes all four elements 1 before the backward pass, so each gradient 2x is 2.
    assert run(differentiate, 2) == [8, 8]


def free_before_waiting():
    x = torch.ones(4)
    work = dist.all_reduce(x, async_op=True)
    x.untyped_storage().resize_(0)
    work.wait()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (free_before_waiting, "has been freed"),
        (lambda: dist.all_gather([torch.ones(2)], torch.ones(2)), "1 tensors, but the group has 2"),
        (lambda: dist.all_gather_into_tensor(torch.ones(5), torch.ones(2)), r"float32\[4\].*\[5\]"),
        (lambda: dist.reduce_scatter_tensor(torch.ones(2), torch.ones(5)), "pad to 6"),
        (lambda: dist.all_to_all_single(torch.ones(3), torch.ones(3)), "3 rows do not divide"),
        (
            lambda: dist.all_to_all_single(torch.ones(2), torch.ones(2), [1, 1], [1, 2]),
            "its 2 rows",
        ),
        (lambda: dist.init_process_group("gloo", rank=0, world_size=3), "given rank 0 of 3"),
    ],
)
def test_refuses_buffers_that_do_not_fit(call, message):
    with pytest.raises(twinrank.InputError, match=message):
        run(call, 2)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: dist.recv(torch.ones(1)), "recv without src"),
        (lambda: dist.all_reduce(torch.ones(1).int(), dist.ReduceOp.BAND), "ReduceOp.BAND"),
        (lambda: dist.all_reduce(torch.ones(1).short()), "reducing torch.int16"),
        (lambda: dist.all_reduce(torch.ones(1).to_sparse()), "sparse"),
        (lambda: dist.all_reduce(torch.ones(1, device="meta")), "tensors on meta"),
        (lambda: dist.split_group(split_ranks=[[0], [1]]), "split_group"),
        (lambda: dist.TCPStore("localhost", 0), "TCPStore"),
        (lambda: torch.profiler.profile().start(), "profiler"),
        (lambda: torch.multiprocessing.spawn(print), "spawn"),
    ],
)
def test_names_what_it_does_not_support(call, name):
    with pytest.raises(NotImplementedError, match=name):
        run(call, 2)


def test_refuses_calls_from_a_child_process():
    def barrier_from_child():
        with pytest.raises(NotImplementedError, match="child process"):
            dist.barrier()

    def fork(rank):
        if rank == 0:
            child = torch.multiprocessing.get_context("fork").Process(target=barrier_from_child)
            child.start()
            child.join(20)
            child.kill()
            assert child.exitcode == 0

    run(fork, 2)


def test_refuses_calls_from_other_threads_and_after_the_run():
    def barrier_from_thread():
        with pytest.raises(NotImplementedError, match="second thread") as caught:
            dist.barrier()
        refusals.append(caught.value)

    def start_thread():
        thread = threading.Thread(target=barrier_from_thread)
        thread.start()
        thread.join()
        return dist.group.WORLD

    refusals = []
    groups = run(start_thread, 2)
    assert len(refusals) == 2
    with pytest.raises(NotImplementedError, match="after its run"):
        groups[0].barrier()
