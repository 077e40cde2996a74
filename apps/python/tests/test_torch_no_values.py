"""Tests `--no-values`: hollow tensors, representative ranks, and hangs in large worlds."""

import gzip
import json
import os
from pathlib import Path

import pytest
import torch

import twinrank

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_llama.py"
HOLLOW = ("--no-values", "--cluster", "dgx-h100", "--summary", "s.json")

#: A pipeline of 4 stages, with 8 tensor-parallel ranks innermost. Its loop starts on line 9.
PIPELINE = """
dist.init_process_group("nccl")
mesh = dist.init_device_mesh("cuda", (4, dist.get_world_size() // 32, 8), mesh_dim_names="pdt")
stage, distance = mesh["p"].get_local_rank(), dist.get_world_size() // 4
weight = torch.nn.Parameter(torch.empty(4096, 4096, device="cuda"))
optimizer = torch.optim.SGD([weight], 0.1)
x = torch.empty(8192, 4096, device="cuda")
def step(number):
    if stage > 0: dist.recv(x, rank - distance)
    y = x @ weight
    dist.all_reduce(y.detach(), group=mesh["t"].get_group())
    if stage < 3: dist.send(y.detach(), rank + distance)
    y.sum().backward()
    if not skips(number): dist.all_reduce(weight.grad, group=mesh["d"].get_group())
    optimizer.step()
skips = lambda number: {skips}
for number in range(3): step(number)
"""


def summary():
    return json.loads(Path("s.json").read_text())


def records_in(path):
    """The header is left out, since it says what was assumed."""
    with gzip.open(path) as file:
        return list(map(json.loads, file))[1:]


def calls_in(path):
    """Each program's collectives."""
    programs = []
    for record in records_in(path):
        if record["record"] == "program":
            programs.append([])
        elif record.get("kind") == "collective":
            programs[-1].append(record)
    return programs


@pytest.mark.parametrize(
    ("world", "flags"),
    [(8, "--tp 2 --pp 2 --batch 2"), (2, "--compile --keep-activations --batch 2")],
)
def test_the_trace_is_the_one_with_values_on_every_rank(launch_here, world, flags):
    pytest.importorskip("transformers")
    # The MLP's activations are too large to be computed, and so is all that follows from them.
    words = f"tiny --seq 704 {flags}".split()
    script = f"import runpy, sys; sys.argv[1:] = {words}\n"
    script += (
        f"from transformers import LlamaForCausalLM; runpy.run_path('{EXAMPLE}', {{}}, '__main__')"
    )
    traces = []
    for mode in ((), ("--no-values",)):
        result = launch_here(script, "-n", str(world), "--steps", "2", "--save-trace", "t", *mode)
        assert result.returncode == 0, result.stderr
        traces.append(records_in("t"))
    assert len(traces[0]) > 2000
    assert traces[0] == traces[1]
    assert "exactly the same" in result.stderr


def test_representatives_give_what_all_ranks_give(on_gpus):
    on_gpus(PIPELINE.format(skips=False), 64, *HOLLOW)
    few = summary()
    on_gpus(PIPELINE.format(skips=False), 64, *HOLLOW, "--ranks", "all")
    every = summary()
    assert few.pop("assumptions")[:2] == [
        "ranks 0, 16, 32, 48 ran, standing for all 64 ranks",
        "that was checked on ranks 9, 63: exactly the same",
    ]
    assert len(every.pop("assumptions")) == 1
    assert few == every


@pytest.mark.parametrize("world", [512, 2048])
@pytest.mark.parametrize("cluster", ["dgx-h100", "oversubscribed.toml", "gb200-nvl72"])
def test_folding_a_pipeline_changes_no_prediction(on_gpus, world, cluster):
    Path("oversubscribed.toml").write_text('base = "dgx-h100"\noversubscription = 4\n')
    on_gpus(PIPELINE.format(skips=False), world, "--no-values", "--save-trace", "t")
    folded, whole = (
        json.loads(os.popen(f"twinrank estimate t --cluster {cluster} --json --folding {x}").read())
        for x in ("clocks", "programs")
    )
    assert whole["solver"]["clocks"] == world
    if cluster == "dgx-h100":
        assert folded["solver"]["clocks"] == 4 * 8
    for key in ("time_us", "step_time_us", "network_traffic_bytes", "spine_traffic_bytes"):
        assert folded[key] == pytest.approx(whole[key], rel=1e-6)


@pytest.mark.parametrize(
    ("skips", "flags", "culprit"),
    [
        ("rank == 517", (), 517),
        ("rank == 1023", (), 1023),
        ("rank == 0", (), 0),
        ("divmod(rank, 100) == (5, 17)", ("--ranks", "3,517"), 517),
    ],
)
def test_a_hang_on_one_rank_of_1024_is_reported_with_its_line(on_gpus, skips, flags, culprit):
    result = on_gpus(
        PIPELINE.format(skips=f"{skips} and number == 2"), 1024, *HOLLOW, *flags, fails=True
    )
    assert "twinrank.torch: deadlock" in result.stderr
    assert "of float32[16777216] on group 'mesh_d' at script.py:14" in result.stderr
    assert f"waits for rank {culprit}, which has returned" in result.stderr
    assert "This assumes that rank" in result.stderr


@pytest.mark.parametrize("world", [1024, 4096])
def test_a_hang_on_one_stage_is_reported_with_its_line(on_gpus, world):
    script = PIPELINE.format(skips=False).replace(
        "if stage < 3", "if stage < 3 and (stage, number) != (2, 2)"
    )
    result = on_gpus(script, world, *HOLLOW, "--save-trace", "t", fails=True)
    waiting = f"ranks {3 * world // 4}-{world - 1}: waiting in recv, to receive float32[33554432]"
    assert waiting in result.stderr
    assert "script.py:9" in result.stderr
    with pytest.raises(twinrank.Fault, match="deadlock"):
        twinrank.estimate("t", cluster="dgx-h100")


def test_sizes_that_differ_between_ranks_are_a_mismatch(on_gpus):
    script = """
        dist.init_process_group("nccl")
        dist.all_reduce(torch.empty(2**20 + (rank > 0), device="cuda"))
    """
    result = on_gpus(script, 1024, *HOLLOW, fails=True)
    assert "float32[1048576]" in result.stderr
    assert "float32[1048577]" in result.stderr


def test_an_axis_whose_ranks_do_different_work_is_found(on_gpus):
    script = """
        dist.init_process_group("nccl")
        mesh = dist.init_device_mesh("cuda", (64, 4), mesh_dim_names=("dp", "cp"))
        x = torch.empty(4096 * (1 + mesh["cp"].get_local_rank()), 4096, device="cuda")
        dist.all_reduce((x @ x.T).sum(), group=mesh["cp"].get_group())
    """
    on_gpus(script, 256, *HOLLOW)
    assert summary()["assumptions"][0].startswith("ranks 0, 1, 2, 3 ran")
    assert summary()["live_at_peak"]["rank"] == 3
    assert summary()["peak_memory_bytes"] == pytest.approx(4 * 16384 * (16384 + 4096), rel=1e-4)


def test_a_ring_and_a_scatter_need_few_ranks(on_gpus):
    script = """
        dist.init_process_group("nccl")
        size, x = dist.get_world_size(), torch.empty(1 << 20, device="cuda")
        dist.scatter(x, [x.clone() for _ in range(size)] if dist.get_rank() < 1 else None)
        send = dist.P2POp(dist.isend, x, (rank + 1) % size)
        receive = dist.P2POp(dist.irecv, torch.empty_like(x), (rank - 1) % size)
        for work in dist.batch_isend_irecv([send, receive]): work.wait()
    """
    on_gpus(script, 256, *HOLLOW)
    assert summary()["assumptions"][0].startswith("ranks 0, 1 ran")


def test_small_values_and_objects_still_travel(on_gpus):
    script = """
        dist.init_process_group("nccl")
        count = torch.tensor([3], device="cuda")
        dist.all_reduce(count)
        assert count.item() == 3 * 512
        seed = [f"seed of {rank}"]
        dist.broadcast_object_list(seed, src=dist.get_world_size() - 1)
        assert seed == ["seed of 511"]
        names = [None] * 512
        dist.all_gather_object(names, "x" * (rank % 7))
        assert names[0] == ""
        assert torch.arange(1 << 20, device="cuda").cumsum(0)[-1] == (1 << 19) * ((1 << 20) - 1)
    """
    on_gpus(script, 512, *HOLLOW)
    assert summary()["warnings"] == []


def test_a_branch_on_a_value_that_was_not_computed_is_named(on_gpus):
    script = """
        loss = torch.ones(1 << 20, device="cuda").sum()
        print(f"{loss.item():.2f} is only logged")
        if loss > 100: sys.exit(1)
        if loss.item() * 2 > 100: sys.exit(1)
        assert torch.ones(1 << 20, device="cuda").isfinite().all()
        assert len(torch.ones(1 << 20, device="cuda").nonzero()) == 1 << 20
    """
    on_gpus(script, 1, *HOLLOW)
    text = "branches on a value that was not computed, and took the condition to be"
    assert summary()["warnings"] == [
        f"script.py:4 {text} False",
        f"script.py:5 {text} False",
        f"script.py:6 {text} True",
        "nonzero at script.py:7 selects by a mask that was not computed, so its size is a guess",
    ]


def test_a_loss_that_was_not_computed_is_finite_without_a_warning(on_gpus):
    script = """
        x = torch.ones(1 << 20, device="cuda")
        loss = x.sum()
        if torch.isnan(loss) or loss.isinf() or not torch.isfinite(loss): sys.exit(1)
        assert x[:4].isfinite().all() and not torch.stack([loss, loss]).isnan().any()
        norm = loss.item()
        if norm != norm or norm == float("inf") or norm == -float("inf"): sys.exit(1)
        assert torch.tensor(float("nan"), device="cuda").isnan()
    """
    on_gpus(script, 1, *HOLLOW)
    assert summary()["warnings"] == []


def test_an_error_after_such_a_branch_names_it(on_gpus):
    result = on_gpus("\nassert torch.ones(1 << 20).sum() > 5", 1, *HOLLOW, fails=True)
    assert "Before that, script.py:2 branches on a value that was not computed" in result.stderr


def test_a_size_that_needs_values_is_refused_with_its_line(on_gpus):
    result = on_gpus("\ntorch.ones(1 << 20).cuda().unique()", 1, *HOLLOW, fails=True)
    assert "at script.py:2 needs values that --no-values does not compute" in result.stderr


def test_shapes_that_do_not_fit_are_still_an_error(on_gpus):
    result = on_gpus("\ntorch.ones(999, 999) @ torch.ones(998, 999)", 1, *HOLLOW, fails=True)
    assert "must have same reduction dim" in result.stderr


def test_a_checkpoint_is_not_replaced_by_made_up_weights(on_gpus):
    torch.save("real weights", "model.pt")
    script = """
        torch.save({"model": torch.nn.Linear(1024, 1024).state_dict()}, "model.pt")
        torch.save({"step": torch.tensor(3)}, "step.pt")
        from argparse import Namespace
        torch.save(Namespace(weight=torch.ones(1024, 1024)), "model.pt")
    """
    on_gpus(script, 1, *HOLLOW)
    assert torch.load("model.pt") == "real weights"
    assert torch.load("step.pt") == {"step": 3}
    assert "script.py:2 saves a checkpoint, which was not written" in summary()["warnings"][0]


def test_a_model_far_larger_than_the_machine_takes_no_memory(on_gpus):
    script = """
        import copy, resource
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        layer = torch.nn.Linear(1 << 18, 1 << 18)
        x = torch.empty(0, device="cuda")
        torch.mm(layer.weight.detach().cuda(), layer.weight.detach().cuda(), out=x)
        assert x.shape == (1 << 18, 1 << 18) and x.resize_(1 << 37).shape == (1 << 37,)
        copy.deepcopy(torch.nn.Linear(1 << 14, 1 << 14))
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 400_000
    """
    on_gpus(script, 1, *HOLLOW)
    assert summary()["peak_memory_bytes"] == 3 * 4 << 36


ROUTED = """
    dist.init_process_group("nccl")
    mesh = dist.init_device_mesh("cuda", (16, 4), mesh_dim_names=("dp", "ep"))
    x, group = torch.empty(4096, 1024, device="cuda"), mesh["ep"].get_group()
    chosen = (x @ torch.empty(1024, 8, device="cuda")).topk(2).indices
    assert (chosen[:, 0] != chosen[:, 1]).all()
    sent = chosen.flatten().bincount(minlength=8).view(4, 2).sum(1)
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent, group=group)
    rows = x[chosen.flatten().argsort() // 2]
    arrived = rows.new_empty(int(received.sum()), 1024)
    dist.all_to_all_single(arrived, rows, received.tolist(), sent.tolist(), group=group)
"""


def test_a_router_chooses_uniformly(on_gpus):
    on_gpus(ROUTED, 64, *HOLLOW, "--save-trace", "t")
    ((*_, tokens),) = calls_in("t")
    assert tokens["rows"] == 2048 * 1024
    assert "topk at script.py:5 chooses 2 of 8 uniformly" in summary()["assumptions"]
    assert summary()["warnings"] == []


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        # Expert e has 8192 / (e + 1) / 2.718 choices, since 1 + 1/2 + ... + 1/8 is 2.718.
        (("--skew", "1"), [4521, 1758, 1105, 808]),
        # Expert 0 can have each token only once.
        (("--routing", "log.csv"), [4096, 2048, 0, 2048]),
    ],
)
def test_a_router_chooses_with_a_skew_or_as_logged(on_gpus, flags, rows):
    Path("log.csv").write_text("rank,expert,count\n0,0,90\n0,2,5\n0,7,5\n")
    on_gpus(ROUTED, 64, *HOLLOW, "--save-trace", "t", *flags)
    programs = calls_in("t")
    assert len(programs) == 4
    for index, (*_, tokens) in enumerate(programs):
        assert [each // 1024 for each in tokens["send_rows"]] == pytest.approx(rows, abs=1)
        assert tokens["receive_rows"] == [[tokens["send_rows"][index], 4]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ranks 3", "add --no-values"),
        ("--no-values --ranks 2-4", "--ranks has '2-4'; give `all`, or ranks from 0 to 3"),
        ("--no-values --ranks 1,,2", "--ranks has ''"),
        ("--no-values --threads", "leave out --threads"),
        ("--no-values --skew nan", "--skew is nan"),
        ("--no-values --skew 1 --routing x", "leave one out"),
        ("--summary s.json", "a summary shows predicted times, so give a cluster too"),
        ("--cluster dgx-h100 -o script.py", "script"),
        ("--steps 0", "--steps is 0"),
        ("--tokens-per-step many", "--tokens-per-step"),
    ],
)
def test_bad_flags_are_refused(launch_here, flags, message):
    result = launch_here("print('ran')", "-n", "4", *flags.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
