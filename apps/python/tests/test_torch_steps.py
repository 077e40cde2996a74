"""Tests the time and memory that are predicted for a script's training step."""

import gzip
import json
import subprocess
from pathlib import Path

import pytest

MIB, GIB = 1 << 20, 1 << 30
#: A GEMM of these takes milliseconds, and so does an all-reduce of `buffer`.
SETUP = """
dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
x = torch.empty(8192, 8192, dtype=torch.bfloat16, device="cuda")
buffer, side = torch.empty(1 << 26, device="cuda"), torch.cuda.Stream()
weight = torch.nn.Parameter(torch.ones(4, device="cuda"))
optimizer = torch.optim.SGD([weight], 0.1)
for step in range(100):
    {body}
    weight.sum().backward()
    optimizer.step()
"""


@pytest.fixture
def predict(on_gpus):
    def run(script, world=1, *flags):
        hollow = (
            "--no-values",
            "--cluster",
            "dgx-h100",
            "--summary",
            "s.json",
            "--save-trace",
            "t",
        )
        on_gpus(script, world, *hollow, "--steps", "2", *flags)
        return json.loads(Path("s.json").read_text())

    return run


@pytest.fixture
def step_of(predict):
    return lambda *lines: predict(SETUP.format(body="\n    ".join(lines)), 8)


def kernels(kind):
    with gzip.open("t") as file:
        records = list(map(json.loads, file))
    return [x for x in records if x.get("record") == "kernel" and x["kind"] == kind]


def test_the_scripts_streams_and_waits_decide_what_overlaps(step_of):
    on_side = "with torch.cuda.stream(side): dist.all_reduce(buffer); buffer.mul_(2)"
    join = "torch.cuda.current_stream().wait_stream(side)"
    fork = "side.wait_stream(torch.cuda.current_stream())"
    compute = step_of("x @ x")["step_time_us"]
    serial = step_of("dist.all_reduce(buffer); buffer.mul_(2)", "x @ x")
    communication = serial["step"]["exposed_communication_us"]
    assert min(compute, communication) > 1000
    (exposed,) = serial["step"]["exposed"]
    assert (exposed["operation"], exposed["site"]) == ("all_reduce", "script.py:8")
    assert (exposed["group"], exposed["group_size"], exposed["calls"]) == ("world", 8, 1)
    overlapped = step_of(fork, on_side, "x @ x", join)["step_time_us"]
    assert serial["step_time_us"] - overlapped > 0.7 * min(compute, communication)
    for lines in ((fork, on_side, join, "x @ x"), (fork, on_side, "side.synchronize()", "x @ x")):
        assert step_of(*lines)["step_time_us"] == pytest.approx(serial["step_time_us"], rel=0.03)


def test_the_host_limits_small_kernels_and_runs_ahead_of_large_ones(step_of):
    small = "for _ in range(50): weight.data.add_(1)"
    # Each launch takes 20 us, and the rest of the step has a few more.
    alone = step_of(small)
    assert 50 * 20 < alone["step_time_us"] < 60 * 20
    assert alone["step"]["host_us"] > 0.8 * alone["step_time_us"]
    assert step_of("x @ x", small)["step"]["host_us"] == 0
    assert step_of("(x @ x)[0, 0].item()", small)["step"]["host_us"] > 40 * 17


FSDP = """
    from torch.distributed.fsdp import fully_shard
    dist.init_process_group("nccl")
    model = torch.nn.Sequential(*(torch.nn.Linear({width}, {width}, bias=False) for _ in range(16)))
    for module in (*model, model):
        fully_shard(module, mesh=dist.init_device_mesh("cuda", (8,)))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(2):
        model(torch.ones({tokens}, {width}, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


def test_fsdp_hides_its_communication_behind_compute(predict):
    step = predict(FSDP.format(width=8192, tokens=1024), 8)["step"]
    # Only the first all-gather and the last reduce-scatter are exposed, of 48 calls.
    assert 500 < step["exposed_communication_us"] < 3000 < step["compute_us"] / 20


def test_fsdp_frees_its_gathered_weights_in_a_run_with_values(on_gpus):
    on_gpus(FSDP.format(width=256, tokens=1), 8, "--cluster", "dgx-h100", "--summary", "s.json")
    summary, layer_bytes = json.loads(Path("s.json").read_text()), 256 * 256 * 4
    # Shards of the weights, gradients and two moments come to 8 layers. Keeping all would add 16.
    assert 8 * layer_bytes < summary["peak_memory_bytes"] < 14 * layer_bytes


def test_memory_is_told_by_kind_module_and_line(predict):
    script = """
        model = torch.nn.Sequential(torch.nn.Linear(4096, 4096, bias=False), torch.nn.ReLU()).cuda()
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for _ in range(2):
            y = model(torch.empty(65536, 4096, device="cuda"))
            y.backward(y.detach())
            optimizer.step()
            del y
    """
    summary = predict(script)
    peak = summary["live_at_peak"]
    kinds = {kind: round(size / MIB) for kind, size in peak["by_kind"].items()}
    # The peak is in the second backward pass. The input was made outside any module.
    assert kinds == {
        "temporaries": 1024 + 64,
        "other": 1024,
        "activations": 1024,
        "optimizer_state": 128,
        "parameters": 64,
        "gradients": 64,
    }
    assert peak["by_line"]["relu at script.py:5"] == GIB
    assert round(peak["by_module"]["*"] / MIB) == 1024 + 256
    assert summary["peak_memory_bytes"] == pytest.approx(sum(kinds.values()) * MIB, rel=1e-5)


@pytest.mark.parametrize(
    ("body", "allocated", "reserved"),
    [
        # Blocks are multiples of 512 bytes. Small ones share 2 MiB, and middling ones 20 MiB.
        ("a, b = make(1), make(513)", 512 + 1024, 2 * MIB),
        ("a, b = make(5 << 20), make(6 << 20)", 11 * MIB, 20 * MIB),
        # A large block's segment is a multiple of 2 MiB, and a rest of 1 MiB is not split off.
        ("a = make(31 << 20)", 32 * MIB, 32 * MIB),
        # A freed block is reused by a smaller tensor, but not by a larger one, or another stream.
        ("make(40 << 20); a, b = make(24 << 20), make(16 << 20)", 40 * MIB, 40 * MIB),
        ("make(40 << 20); make(50 << 20)", 50 * MIB, 90 * MIB),
        (
            "make(40 << 20); torch.cuda.set_stream(torch.cuda.Stream()); make(40 << 20)",
            40 * MIB,
            80 * MIB,
        ),
        # Neighbours join when they are freed.
        ("make(40 << 20); [make(10 << 20) for _ in range(4)]; make(40 << 20)", 40 * MIB, 40 * MIB),
        # Cached segments are given back before the memory runs out.
        ("make(50 << 30); make(60 << 30)", 60 * GIB, 60 * GIB),
        (
            "os.environ['PYTORCH_CUDA_ALLOC_CONF'] = 'expandable_segments:True'; "
            "make(40 << 20); make(50 << 20)",
            50 * MIB,
            60 * MIB,
        ),
    ],
)
def test_the_caching_allocator(predict, body, allocated, reserved):
    make = "\nmake = lambda size: torch.empty(size, dtype=torch.uint8, device='cuda')\n"
    summary = predict(make + body)
    assert (summary["peak_memory_bytes"], summary["reserved_memory_bytes"]) == (allocated, reserved)
    assert summary["fits_in_memory"]
    assert summary["step_time_us"] is None


def test_a_job_that_does_not_fit_gets_the_rank_the_line_and_the_shortfall(predict):
    script = """
        on_host = torch.empty(1 << 40)
        a = torch.empty(60 << 30, dtype=torch.uint8, device="cuda")
        b = torch.empty((20 if rank == 5 else 1) << 30, dtype=torch.uint8, device="cuda")
    """
    summary = predict(script, 8)
    assert not summary["fits_in_memory"]
    assert summary["out_of_memory"] == {
        "rank": 5,
        "site": "empty at script.py:4",
        "requested_bytes": 20 * GIB,
        "shortfall_bytes": 82 * GIB - summary["gpu_memory_bytes"],
    }


def test_compiled_code_is_fused_in_both_passes_and_saves_less(predict):
    script = """
        def mlp(gate, up):
            return (F.silu(gate.float()) * up.float()).bfloat16()
        x = torch.empty(1 << 28, dtype=torch.bfloat16, device="cuda", requires_grad=True)
        y = {}(mlp)(x + 1, x + 2)
        other = torch.empty(1 << 30, device="cuda")
        del other
        y.backward(y.detach())
    """
    eager = predict(script.format(""))
    assert not kernels("fused")
    compiled = predict(script.format("torch.compile"))
    sizes = [
        [sum(x["shape"][0] for x in kernel[side]) // (GIB // 2) for side in ("inputs", "outputs")]
        for kernel in kernels("fused")
    ]
    # Forward reads two tensors and writes one. Backward reads those two and a gradient.
    assert sizes == [[2, 1], [3, 2]]
    # Beside x, y and `other`, autograd keeps three float32 tensors, and Inductor the two inputs.
    assert (eager["peak_memory_bytes"], compiled["peak_memory_bytes"]) == (8 * GIB, 6 * GIB)
    assert compiled["time_us"] < eager["time_us"] / 2


def test_fp8_and_grouped_gemms_have_their_flops(predict):
    script = """
        a = torch.empty(4096, 2048, dtype=torch.float8_e4m3fn, device="cuda")
        one = torch.ones((), device="cuda")
        torch._scaled_mm(a, a.T, one, one, out_dtype=torch.bfloat16)
        weights = torch.empty(3, 512, 2048, dtype=torch.bfloat16, device="cuda")
        ends = torch.tensor([1024, 2048, 4096], dtype=torch.int32, device="cuda")
        torch._grouped_mm(a.bfloat16(), weights.mT, ends)
    """
    assert predict(script)["warnings"] == []
    scaled, grouped = kernels("gemm")
    assert (scaled["a_dtype"], scaled["out_dtype"]) == ("float8_e4m3fn", "bfloat16")
    assert scaled["problems"] == [{"m": 4096, "n": 4096, "k": 2048, "count": 1}]
    assert grouped["grouped"]
    assert [(x["m"], x["count"]) for x in grouped["problems"]] == [(1024, 2), (2048, 1)]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (
            "F.scaled_dot_product_attention(q, q, q, dropout_p=0.1, is_causal=True)",
            {"causal": True},
        ),
        ("flash_attn_func(*[q.transpose(1, 2)] * 3, window_size=(99, 0))", {"sliding_window": 100}),
        (
            "flash_attn_varlen_func(*[tokens] * 3, ends, ends, 60000, 60000, causal=True)",
            {"document_starts": [5536, 65536]},
        ),
        (
            "varlen_attn(*[tokens] * 3, ends, ends, 60000, 60000)",
            {"document_starts": [5536, 65536]},
        ),
        (
            "flex_attention(q, q, q, block_mask=torch.compile(create_block_mask)("
            "lambda b, h, i, j: i >= j, None, None, 65536, 65536))",
            {"keys": pytest.approx(32768, rel=0.01)},
        ),
    ],
)
def test_every_kind_of_attention_is_one_kernel(predict, call, expected):
    script = f"""
        from flash_attn import flash_attn_func, flash_attn_varlen_func
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention
        from torch.nn.attention.varlen import varlen_attn
        q = torch.empty(1, 8, 65536, 128, dtype=torch.bfloat16, device="cuda", requires_grad=True)
        tokens = q.squeeze(0).transpose(0, 1)
        ends = torch.tensor([0, 5536, 65536], dtype=torch.int32, device="cuda")
        {call}.sum().backward()
    """
    # The scores alone would take 64 GiB.
    assert predict(script)["peak_memory_bytes"] < 2 * GIB
    assert [kernel["backward"] for kernel in kernels("attention")] == [False, True]
    for kernel in kernels("attention"):
        assert (kernel["heads"], kernel["queries"]) == (8, 65536)
        assert {key: kernel[key] for key in expected} == expected


def test_what_is_not_priced_is_named(predict):
    script = """
        x = torch.empty(1024, 1024, device="cuda")
        torch.fft.rfft(x), x.double() @ x.double(), x.to("meta") @ x.to("meta")
        with torch._subclasses.FakeTensorMode():
            torch.ones(2, 4, 4).bmm(torch.ones(2, 4, 4))
        torch.set_float32_matmul_precision("high")
        x @ x
    """
    assert predict(script)["warnings"] == [
        "these operators were priced only by the bytes of their tensors: aten::_fft_r2c",
        "these operators were priced as float32: mm in torch.float64, mm in TF32",
        "these operators were priced as taking no time: mm on meta tensors, bmm on fake tensors",
    ]


def test_steps_count_training_steps_and_not_optimizers(on_gpus):
    script = """
        weights = [torch.nn.Parameter(torch.ones(2, device="cuda")) for _ in range(2)]
        optimizers = [torch.optim.SGD([each], 0.1) for each in weights]
        for step in range(100):
            sum(weights).sum().backward()
            for index, optimizer in enumerate(optimizers):
                print(step, index)
                optimizer.step()
    """
    assert on_gpus(script, 1, "--steps", "2").stdout == "0 0\n0 1\n1 0\n1 1\n"


def test_mfu_leaves_out_what_is_recomputed(predict):
    script = """
        from torch.utils.checkpoint import checkpoint
        model = torch.nn.Sequential(torch.nn.Linear(8192, 8192), torch.nn.ReLU()).bfloat16().cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        x = torch.empty(16384, 8192, dtype=torch.bfloat16, device="cuda", requires_grad=True)
        for _ in range(2):
            checkpoint(model, x, use_reentrant=False).sum().backward()
            optimizer.step()
    """
    summary = predict(script, 4, "--tokens-per-step", "64K")
    seconds = summary["step_time_us"] / 1e6
    assert summary["tokens_per_second"] == pytest.approx(65536 / seconds)
    assert summary["mfu"] == pytest.approx(6 * 16384 * 8192**2 / seconds / 989e12, rel=1e-3)


def test_the_page_the_timeline_and_a_saved_trace_tell_the_same(predict):
    summary = predict(FSDP.format(width=8192, tokens=1024), 8, "-o", "r.html", "--trace", "p.json")
    command = ["twinrank", "estimate", "t", "--cluster", "dgx-h100", "--json", "-o", "again.html"]
    again = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    for key in ("step_time_us", "reserved_memory_bytes", "live_at_peak", "assumptions", "step"):
        assert again[key] == summary[key]
    page = Path("r.html").read_text()
    for part in ("Memory over time", "Exposed communication", "script.py:9", "MFU", "<polyline"):
        assert part in page
    events = json.loads(Path("p.json").read_text())["traceEvents"]
    streams = {event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert {"compute", "NCCL: world"} < streams
    assert any(name.startswith("CUDA stream") for name in streams)
