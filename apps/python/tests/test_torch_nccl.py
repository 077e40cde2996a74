"""Tests NCCL's rules and hazards. Most scripts have a bug, and must be quiet once it is mended."""

import pytest

LAZY = 'dist.init_process_group("nccl")'
EAGER = 'dist.init_process_group("nccl", device_id=torch.device("cuda", rank))'


@pytest.fixture(params=[(), ("--threads",)], ids=["processes", "threads"])
def report(request, on_gpus):
    """What is printed about a script with `bug` set. Its lines count from 3."""

    def run_both(source, world=2, start=LAZY, warns=False):
        def script(bug):
            return f"\n        bug = {bug}; {start}; x = torch.ones(4, device='cuda'){source}"

        on_gpus(script(False), world, *request.param)
        return on_gpus(script(True), world, *request.param, fails=not warns, warns=warns).stderr

    return run_both


def test_writing_a_buffer_that_is_being_sent(report):
    text = report("""
        work = dist.isend(x[:2], 1) if rank == 0 else dist.irecv(torch.empty(2).cuda(), 0)
        x[1 if bug else 2 :].zero_()
        work.wait()
    """)
    assert "rank 0 writes to a buffer that is in flight" in text
    assert "isend at script.py:3 reads it\n  zero_ at script.py:4 writes it" in text


@pytest.mark.parametrize("use", ["x + 1", "x.tolist()", "x.cpu()", "print(x)", "x[0].item()"])
def test_reading_a_result_before_its_wait(report, use):
    text = report(f"""
        work = dist.all_reduce(x, async_op=True)
        torch.empty_like(x), x.view(2, 2), bug or work.wait()
        {use}
    """)
    assert "reads a result before its wait():\n  all_reduce at script.py:3" in text
    assert "at script.py:5 reads it" in text


def test_rows_between_those_in_flight_are_free(report):
    text = report("""
        rows = torch.ones(3, 4, device="cuda")
        work = dist.all_reduce(rows[1], async_op=True)
        (rows[:, 0] if bug else rows[::2]).add_(1)
    """)
    assert "add_ at script.py:5 writes it" in text


def test_freeing_a_buffer_in_flight(report):
    text = report("""
        work = dist.all_gather([torch.empty_like(x) for _ in range(2)], x, async_op=True)
        bug or work.wait()
        x.untyped_storage().resize_(0)
    """)
    assert "frees a buffer that is in flight:\n  all_gather at script.py:3" in text


@pytest.mark.parametrize(
    "order",
    [
        "torch.cuda.current_stream().wait_stream(side)",
        "side.record_event().wait()",
        "side.synchronize()",
        "torch.cuda.synchronize()",
    ],
)
def test_reading_on_another_stream(report, order):
    text = report(f"""
        side = torch.cuda.Stream()
        with torch.cuda.stream(side):
            dist.all_reduce(x)
        bug or {order}
        assert x.sum() == 8
    """)
    assert "waited for only on another CUDA stream" in text


def test_sending_what_another_stream_is_writing(report):
    text = report("""
        side = torch.cuda.Stream()
        x[:2].add_(1), bug or side.wait_stream(torch.cuda.current_stream())
        x[2:].add_(1)
        with torch.cuda.stream(side):
            dist.all_reduce(x[:2])
    """)
    assert "add_ at script.py:4 writes it\n  all_reduce at script.py:7 uses it" in text


def test_coalesced_messages_are_one_batch(report):
    text = report("""
        got = torch.empty_like(x)
        with dist._coalescing_manager(device=x.device, async_ops=True) as calls:
            dist.isend(x * rank, 1 - rank), dist.irecv(got, 1 - rank)
        bug or calls.wait()
        assert got.tolist() == [1 - rank] * 4
    """)
    assert "reads a result before its wait" in text


def test_calls_on_one_group_may_share_a_buffer(report):
    text = report("""
        other = dist.new_group() if bug else None
        dist.all_reduce(x, async_op=True)
        dist.all_reduce(x, group=other)
        assert x.tolist() == [4] * 4
    """)
    assert "all_reduce at script.py:4 writes it\n  all_reduce at script.py:5" in text


def test_a_barrier_shows_that_a_send_has_arrived(report):
    text = report("""
        dist.isend(x, 1) if rank == 0 else dist.recv(x, 0)
        bug or dist.barrier()
        x.zero_()
    """)
    assert "isend at script.py:3" in text


def test_tags_are_ignored(report):
    text = report("""
        for step in (1, 2):
            dist.send(x, 1, tag=step) if rank == 0 else dist.recv(x, 0, tag=(3 - step) * bug)
    """)
    assert "NCCL ignores tags" in text


def test_a_message_keeps_its_strides(report):
    text = report("""
        sent, got = torch.arange(6.0).view(2, 3).T, torch.ones(3, 2) if bug else torch.ones(2, 3).T
        dist.send(sent, 1) if rank == 0 else (dist.recv(got, 0), assert_close(got, sent))
    """)
    assert "sends sizes [3, 2] with strides [1, 3], in send at script.py:4" in text


@pytest.mark.parametrize("call", ["dist.all_reduce(y)", "dist.broadcast(y, 0)"])
def test_collectives_refuse_strided_tensors(report, call):
    text = report(f"""
        y = x[::2] if bug else x[::2].contiguous()
        {call}
    """)
    assert "ValueError: Tensors must be contiguous" in text
    assert "_nccl_version" not in text


def test_a_lazy_groups_first_call_blocks(report):
    source = """
        groups = [dist.new_group(), dist.new_group()]
        bug or [dist.barrier(group) for group in groups]
        for group in groups[:: 1 - 2 * rank]:
            dist.all_reduce(x.clone(), group=group, async_op=True)
    """
    assert "waiting in all_reduce, to set up its communicator on group '1'" in report(source)


def test_an_eager_groups_sends_share_one_stream(report):
    start = f"({EAGER} if bug else {LAZY})"
    source = """
        for sender in range(3):
            rank == sender and dist.send(x, (rank + 1) % 3)
            rank == (sender + 1) % 3 and dist.recv(x, sender)
        works = dist.isend(x, (rank + 1) % 3), dist.irecv(x.clone(), (rank - 1) % 3)
        [work.wait() for work in works]
    """
    assert "can pass on GPUs until its messages grow" in report(source, 3, start)


def test_a_lazy_batch_never_meets_a_plain_receive(report):
    source = """
        if rank == 0:
            dist.batch_isend_irecv([dist.P2POp(dist.isend, x, 1)])[0].wait()
        else:
            dist.recv(x, 0)
    """
    assert "never meet those outside one" in report(source, 2, f"({LAZY} if bug else {EAGER})")


def test_every_rank_makes_an_eager_group(report):
    source = """
        group = dist.new_group([0, 1]) if rank < 2 or not bug else None
    """
    assert "waiting in new_group, to set up" in report(source, 3, EAGER)


def test_a_device_wide_synchronize_waits_for_every_group(report):
    source = """
        first, second = [dist.new_group(), dist.new_group()][:: 1 - 2 * rank]
        dist.broadcast(x, 0, first, async_op=True)
        (torch.cuda if bug else torch.cuda.current_stream()).synchronize()
        dist.broadcast(x.new_ones(4), 0, second)
    """
    assert "torch.cuda.synchronize at script.py:5" in report(source, 2, EAGER)


def test_new_group_needs_one_list_on_any_back_end(report):
    source = """
        dist.new_group([rank], use_local_synchronization=not bug)
    """
    text = report(source, 2, 'dist.init_process_group("gloo")')
    assert "rank 0: [0], in new_group at script.py:3" in text
    assert "rank 1: [1], in new_group at script.py:3" in text


def test_empty_holds_nan(report):
    text = report("""
        y = x.new_empty(4) if bug else x.new_zeros(4)
        assert not (y * 0).isnan().any()
    """)
    assert "AssertionError" in text


def test_reductions_from_different_lines(report):
    source = """
        def log(): dist.all_reduce(x)
        def train(): log(), log()
        if rank == 0 and not bug: train()
        elif not bug: train()
        elif rank == 0: dist.all_reduce(x)
        else: dist.all_reduce(x)
    """
    text = report(source, warns=True)
    assert "rank 0: all_reduce at script.py:7" in text
    assert "rank 1: all_reduce at script.py:8" in text


# After a backward pass on its own threads, the newest torch refuses one in a forked process.
@pytest.mark.parametrize("report", [()], indirect=True)
def test_replicas_that_drift(report):
    source = """
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).cuda(), [rank])
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            (model.module if bug else model)(x * rank).backward()
            optimizer.step()
    """
    text = report(source, warns=True)
    assert "in 1 of 2 parameters, of which the first is 'weight'" in text
    assert "rank 1: after optimizer.step at script.py:7" in text


def test_polling_for_ever_is_a_deadlock(report, monkeypatch):
    monkeypatch.setattr("twinrank.torch._work._MOST_IDLE_SECONDS", 0)
    source = """
        work = dist.irecv(x, 1) if rank == 0 else bug or dist.isend(x, 0)
        while work is not True and not work.is_completed():
            pass
    """
    assert "nothing but poll" in report(source, 2, EAGER)


@pytest.mark.parametrize("finish", ["future.wait()", "torch.futures.wait_all([future])[0]"])
def test_polls_and_futures_do_not_block(on_gpus, finish):
    source = f"""
        {EAGER}
        control, x = dist.new_group(), torch.full([1], float(rank))
        if rank == 0:
            work = dist.irecv(x, 1, control)
            future = work.get_future().then(lambda done: done.value()[0] + 1)
            assert not work.is_completed() and not future.done()
        dist.barrier()
        print({finish} if rank == 0 else dist.send(x, 0, control))
    """
    assert on_gpus(source, 2).stdout.split() == ["tensor([2.])", "None"]


def test_a_hook_of_ddp_chains_futures(on_gpus):
    source = f"""
        {LAZY}
        def halve(_state, bucket):
            future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
            return future.then(lambda done: done.value()[0] / 2)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).to(rank))
        model.register_comm_hook(None, halve)
        model(torch.full([1], 1.0 + rank).cuda()).backward()
        assert model.module.weight.grad.item() == 1.5
    """
    on_gpus(source, 2)


def test_setting_up_a_communicator_takes_no_predicted_time(on_gpus):
    def predicted(backend):
        source = f"\ndist.init_process_group('{backend}'); dist.all_reduce(torch.ones(1 << 20))"
        return on_gpus(source, 2, "--cluster", "dgx-h100").stdout.splitlines()[1]

    assert predicted("nccl") == predicted("gloo")


def test_premul_sum_and_split_group(on_gpus):
    source = f"""
        {EAGER}
        x, pair = torch.ones(1) * rank, dist.split_group(split_ranks=[[0, 2], [1, 3]])
        dist.all_reduce(x, dist._make_nccl_premul_sum(0.25), pair)
        print(x.item(), dist.get_process_group_ranks(pair))
    """
    assert on_gpus(source, 4).stdout.splitlines() == ["0.5 [0, 2]", "1.0 [1, 3]"] * 2


def test_a_group_of_two_back_ends_goes_by_the_tensors_device(report):
    source = """
        y = x if bug else x.cpu()
        work = dist.all_reduce(y, async_op=True)
        y + 1
    """
    assert "before its wait" in report(source, 2, "dist.init_process_group()")
