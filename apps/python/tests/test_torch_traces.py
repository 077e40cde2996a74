"""Tests the traces that `twinrank.torch.run` saves from PyTorch code.

A trace records every rank's kernels, communication and allocations. Loading one must give the same
prediction, or the same deadlock or mismatch report, as the live run.
"""

import gzip
import json

import pytest
import torch
import torch.distributed as dist
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import twinrank
from twinrank.torch import fused, run


def records_in(path, kind):
    with gzip.open(path) as file:
        return [record for record in map(json.loads, file) if record.get("record") == kind]


def every_kind_of_work(rank, world):
    """Runs each kind of kernel that PyTorch code can record, and several of communication."""
    model = DistributedDataParallel(
        torch.nn.Sequential(torch.nn.Embedding(50, 32), torch.nn.Linear(32, 32))
    )
    x = model(torch.arange(16))
    q = x.view(1, 2, 16, 16)
    y = functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    functional.conv2d(y, torch.ones(4, 2, 3, 3)).sum().backward()
    with fused():
        z = (x.detach() @ x.detach().T).relu()
    z.index_add_(0, torch.tensor([0]), torch.ones(1, 16))
    (z > 0).any()
    dist.reduce(z, 1)
    # An uneven all-to-all, in which every rank sends r elements to rank r.
    dist.all_to_all_single(
        torch.empty(rank * world), torch.ones(sum(range(world))), [rank] * world, list(range(world))
    )
    operations = [
        dist.P2POp(dist.isend, z, (rank + 1) % world),
        dist.P2POp(dist.irecv, z.clone(), (rank - 1) % world),
    ]
    for work in dist.batch_isend_irecv(operations):
        work.wait()


def test_a_saved_trace_gives_the_estimate_on_another_cluster(tmp_path):
    path = tmp_path / "step.trace"
    assert run(every_kind_of_work, 4, save_trace=path).estimate is None
    wanted = run(every_kind_of_work, 4, cluster="dgx-a100").estimate
    assert twinrank.estimate(path, cluster="dgx-a100") == wanted
    assert "unfused" in wanted.details["warnings"][0]
    kinds = {kernel["kind"] for kernel in records_in(path, "kernel")}
    assert kinds == {
        "elementwise",
        "gather",
        "scatter",
        "gemm",
        "attention",
        "convolution",
        "fused",
    }


def sends_outside_a_batch(rank):
    works = [dist.isend(torch.ones(4), 1 - rank), dist.irecv(torch.ones(4), 1 - rank)]
    for work in works:
        work.wait()


def one_rank_skips_the_backward_pass(rank):
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    if rank == 0:
        loss.backward()


def groups_in_two_orders(rank):
    groups = [dist.new_group([0, 1]), dist.new_group([0, 1])]
    for group in groups if rank == 0 else groups[::-1]:
        dist.all_reduce(torch.ones(2), group=group)


def counts_that_differ(rank):
    dist.all_reduce(torch.ones(8 + rank))


@pytest.mark.parametrize(
    "program",
    [
        sends_outside_a_batch,
        one_rank_skips_the_backward_pass,
        groups_in_two_orders,
        counts_that_differ,
    ],
)
def test_a_saved_fault_gives_the_live_report(program, tmp_path):
    with pytest.raises(twinrank.Fault) as live:
        run(program, 2, save_trace=tmp_path / "t")
    with pytest.raises(twinrank.Fault) as saved:
        twinrank.estimate(tmp_path / "t", cluster="dgx-h100")
    assert str(saved.value) == str(live.value)


def test_a_ranks_own_exception_saves_no_trace(tmp_path):
    def fail():
        raise twinrank.Fault("the script's own")

    with pytest.raises(twinrank.Fault):
        run(fail, 2, save_trace=tmp_path / "t")
    assert not (tmp_path / "t").exists()


def test_memory_that_no_kernel_touches_counts_where_it_is_held():
    def allocate():
        # Each tensor is freed at once, so the peak is the larger one and not their sum.
        torch.empty(1000, dtype=torch.uint8)
        torch.ones(600, dtype=torch.uint8)

    assert run(allocate, 1, cluster="dgx-h100").estimate.peak_memory_bytes == 1000


def test_the_timeline_and_the_trace_need_their_own_files(tmp_path):
    with pytest.raises(twinrank.InputError, match="same file"):
        run(lambda: None, 1, cluster="dgx-h100", trace=tmp_path / "t", save_trace=tmp_path / "t")
