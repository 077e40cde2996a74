"""Programs that test_torch_calls.py runs on gloo and on simulated ranks, to compare the results.

Each takes its rank. The values are small integers, so that sums are exact in any order.
"""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.nn.functional as differentiable
from torch.distributed import batch_isend_irecv
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

WORLD = 4
FLOAT_AND_BYTE_DTYPES = (
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.int8,
    torch.uint8,
)


def numbers(seed, *shape, dtype=torch.float32):
    """A seeded tensor of integers from 0 to 3."""
    return torch.randint(4, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def reductions(rank):
    results = []
    for dtype in (*FLOAT_AND_BYTE_DTYPES, torch.int32, torch.int64, torch.bool):
        for op in ("SUM", "MAX", "MIN", "PRODUCT"):
            results.append(numbers(rank, 3, 5, dtype=dtype))
            dist.all_reduce(results[-1], getattr(dist.ReduceOp, op))
    for x in (numbers(rank, 2) * 1j + rank, numbers(rank), numbers(rank, 0)):
        dist.all_reduce(x)
        results.append(x)
    at_root, mean = numbers(rank, 7), numbers(rank, 7)
    dist.reduce(at_root, dst=2)
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    return [*results, mean, at_root if rank == 2 else None]


def reduce_scatters(rank):
    from_list, from_tensor = torch.empty(3), torch.empty(2, 3)
    dist.reduce_scatter(from_list, list(numbers(rank, WORLD, 3)))
    dist.reduce_scatter_tensor(from_tensor, numbers(rank, 2 * WORLD, 3), dist.ReduceOp.MAX)
    return from_list, from_tensor


def collectives_with_a_root(rank):
    x, piece = numbers(rank, 2, 3), torch.empty(5)
    gathered = [torch.empty(2, 3) for _ in range(WORLD)] if rank == 1 else None
    dist.gather(x, gathered, dst=1)
    dist.scatter(piece, list(numbers(9, WORLD, 5)) if rank == 3 else None, src=3)
    dist.broadcast(x, src=2)
    dist.barrier()
    dist.monitored_barrier()
    return x, piece, gathered


def gathers(rank):
    parts, whole = [torch.empty(3) for _ in range(WORLD)], torch.empty(2 * WORLD, 3)
    dist.all_gather(parts, numbers(rank, 3))
    dist.all_gather_into_tensor(whole, numbers(rank, 2, 3))
    return parts, whole


def all_to_alls(rank):
    rows = numbers(0, WORLD, WORLD, dtype=torch.int64)
    sent, received = rows[rank].tolist(), rows[:, rank].tolist()
    even, jagged = torch.empty(WORLD, 2), torch.empty(sum(received), 3)
    listed = [torch.empty(2) for _ in range(WORLD)]
    dist.all_to_all_single(even, numbers(rank, WORLD, 2))
    dist.all_to_all_single(jagged, numbers(rank, sum(sent), 3), received, sent)
    dist.all_to_all(listed, list(numbers(rank, WORLD, 2)))
    return even, jagged, listed


def pipeline(rank):
    x = numbers(rank, 4)
    if rank > 0:
        assert dist.recv(x, rank - 1) == rank - 1
    if rank < WORLD - 1:
        dist.send(x + 1, rank + 1)
    return x


def tagged_messages(rank):
    first, second = numbers(rank, 3), numbers(rank + WORLD, 3)
    if rank % 2 == 0:
        works = [dist.isend(first, rank + 1, tag=1), dist.isend(second, rank + 1, tag=2)]
    else:
        works = [dist.irecv(second, rank - 1, tag=2), dist.irecv(first, rank - 1, tag=1)]
    for work in works:
        work.wait()
    return first, second


def overlapped_ring(rank):
    block, total = numbers(rank, 4, 4), torch.zeros(4, 4)
    for _ in range(WORLD):
        arriving = torch.empty_like(block)
        sending = dist.P2POp(dist.isend, block, (rank + 1) % WORLD)
        works = batch_isend_irecv([sending, dist.P2POp(dist.irecv, arriving, (rank - 1) % WORLD)])
        total = 2 * total + block @ block
        for work in works:
            work.wait()
        block = arriving
    return total


def asynchronous(rank):
    a, b, c = (numbers(rank + seed, 5) for seed in range(3))
    works = [dist.all_reduce(x, async_op=True) for x in (a, b, c)]
    from_future = works[2].get_future().wait()[0]
    while not works[1].is_completed():
        pass
    works[0].wait()
    return a, b, from_future


def objects(rank):
    everyone, shared, piece = [None] * WORLD, [{"rank": rank}, "x" * rank], [None]
    at_root, passed = [None] * WORLD if rank == 0 else None, [rank]
    dist.all_gather_object(everyone, "y" * rank)
    dist.broadcast_object_list(shared, src=3)
    dist.gather_object({rank}, at_root)
    dist.scatter_object_list(piece, [[r] * r for r in range(WORLD)] if rank == 1 else None, src=1)
    if rank % 2:
        dist.recv_object_list(passed, src=rank - 1)
    else:
        dist.send_object_list(passed, dst=rank + 1)
    return repr([everyone, shared, at_root, piece, passed])


def subgroups(rank):
    odd, (pair, _) = dist.new_group([3, 1]), dist.new_subgroups(2)
    x = numbers(rank, 3)
    if rank % 2:
        dist.broadcast(x, src=3, group=odd)
    dist.all_reduce(x, group=pair)
    return x, dist.get_rank(odd), dist.get_process_group_ranks(pair)


def functional_collectives(rank):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    x = numbers(rank, WORLD, 2)
    results = [
        functional.all_reduce(x, "sum", mesh["tp"]),
        functional.all_gather_tensor(x, 1, mesh["dp"]),
        functional.reduce_scatter_tensor(x, "sum", 0, dist.group.WORLD),
        functional.all_to_all_single(x, None, None, dist.group.WORLD),
        functional.broadcast(x, 1, dist.group.WORLD),
        *functional.all_reduce_coalesced([x, x[0] + 1], "max", dist.group.WORLD),
    ]
    # Adding 0 waits for each asynchronous result, and gives a plain tensor.
    return [result + 0 for result in results], mesh.get_local_rank("dp")


def distributed_tensors(_rank):
    mesh = init_device_mesh("cpu", (2, 2))
    a = distribute_tensor(numbers(1, 7, 6), mesh, [Shard(0), Shard(1)]).requires_grad_()
    b = distribute_tensor(numbers(2, 6, 5), mesh, [Replicate(), Shard(0)])
    product = (a @ b).redistribute(placements=[Shard(1), Shard(0)])
    (product * product).sum().backward()
    return product.to_local().detach() + 0, a.grad.full_tensor() + 0


def data_parallel(rank):
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.ReLU(), torch.nn.Linear(3, 2))
    for index, parameter in enumerate(model.parameters()):
        parameter.data = numbers(rank + index, *parameter.shape) - 1
    wrapped = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    for step in range(3):
        with wrapped.no_sync():
            wrapped(numbers(rank - step, 5, 4)).sum().backward()
        wrapped(numbers(rank + step, 5, 4)).sum().backward()
    return [(parameter.data, parameter.grad) for parameter in model.parameters()]


def collectives_in_backward(rank):
    x = numbers(rank, WORLD, 2).requires_grad_()
    shuffled = differentiable.all_to_all_single(torch.empty(WORLD, 2), x * x)
    (differentiable.all_reduce(shuffled) * (rank + 1)).sum().backward()
    return x.grad


PROGRAMS = (
    reductions,
    reduce_scatters,
    collectives_with_a_root,
    gathers,
    all_to_alls,
    pipeline,
    tagged_messages,
    overlapped_ring,
    asynchronous,
    objects,
    subgroups,
    functional_collectives,
    distributed_tensors,
    data_parallel,
    collectives_in_backward,
)
