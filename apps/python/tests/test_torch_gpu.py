"""Tests the pretended GPU. Each script asserts what it would find on a real one."""

import importlib.util
from pathlib import Path

import pytest


@pytest.mark.parametrize("flags", [(), ("--threads",)], ids=["processes", "threads"])
def test_the_gpu_and_the_node_are_the_clusters(on_gpus, flags):
    source = """
        gib = torch.cuda.get_device_properties(0).total_memory // 2**30
        place = [os.environ[name] for name in ("GROUP_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")]
        if rank == 5:
            print(torch.cuda.get_device_name(), gib > 170, torch.accelerator.device_count(), *place)
            print(torch.ones(1, device="cuda").device)
    """
    lines = on_gpus(source, 6, "--cluster", "gb200-nvl72", *flags).stdout.splitlines()
    assert lines[:2] == ["NVIDIA GB200 True 4 1 1 2", "cuda:1"]


def test_a_device_that_the_node_lacks(on_gpus):
    result = on_gpus("\ntorch.cuda.set_device(rank)", 9, "--cluster", "dgx-h100", fails=True)
    assert "invalid device ordinal 8" in result.stderr


def test_device_cpu_pretends_nothing(launch_here):
    result = launch_here("import torch; print(torch.cuda.is_available())", "-n1", "--device=cpu")
    assert result.stdout == "False\n"


def test_tensors_know_their_device(on_gpus):
    on_gpus("""
        import copy, pickle
        host = torch.ones(2, requires_grad=True)
        with torch.device("cuda"):
            by_default = torch.nn.Linear(2, 2)
        torch.save(host, "saved.pt")
        for x in (
            host.cuda(), host.to(0), host.to(torch.device(0), torch.half), host.cuda() * 2,
            torch.tensor([1.0], device="cuda:0"), torch.as_tensor([1], device=0), by_default.bias,
            torch.zeros_like(host, device="cuda"), torch.cuda.LongTensor([1]),
            host.to(by_default.bias), host.type(torch.cuda.HalfTensor),
            host.cuda().new_tensor([1]), host.cuda().new(1), copy.deepcopy(by_default.bias.data),
            torch.nn.Linear(2, 2).to(0).weight, torch.load("saved.pt", map_location="cuda"),
        ):
            assert x.is_cuda and x.device == torch.device("cuda", 0) and "cuda" in x.type()
            assert x.new_ones(1).is_cuda and not x.cpu().is_cuda
            assert x.to("cpu").device.type == "cpu"
            assert x.cuda() is x and pickle.loads(pickle.dumps(x.device)) == x.device
        host.cuda().detach().zero_()
        by_default(host.cuda()).sum().backward()
        assert host.sum() == 2 and by_default.bias.grad.is_cuda and not host.is_cuda
        assert not host.is_pinned() and host.pin_memory().is_pinned()
        assert torch.empty(1, pin_memory=True).is_pinned()
    """)


def test_cpu_means_the_host_on_threads_too(on_gpus):
    on_gpus("\nassert not torch.ones(1, device='cpu').is_cuda", 1, "--threads")


def test_the_older_ways_to_choose_a_gpu_and_nccls_options(on_gpus):
    on_gpus("""
        options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
        options.config.max_ctas = 4
        dist.init_process_group("nccl", pg_options=options)
        torch.set_default_tensor_type(torch.cuda.HalfTensor)
        assert torch.ones(1).type() == "torch.cuda.HalfTensor"
    """)


def test_the_gpu_is_there_in_hooks_and_threads(on_gpus):
    on_gpus("""
        import threading
        made = []
        def make(*_): made.append(torch.ones(1, device="cuda").is_cuda)
        x = torch.ones(1, device="cuda", requires_grad=True)
        x.register_hook(make)
        x.backward()
        thread = threading.Thread(target=make)
        thread.start(), thread.join()
        assert made == [True, True]
    """)


def test_memory_statistics(on_gpus):
    on_gpus("""
        host, x = torch.ones(1000), torch.ones(256, device="cuda")
        (x + 1).sum()
        assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (1024, 2052)
        x.untyped_storage().resize_(0)
        torch.cuda.reset_peak_memory_stats()
        assert torch.cuda.memory_stats()["allocated_bytes.all.peak"] == 0
    """)


def test_the_gpu_has_its_own_generator(on_gpus):
    on_gpus("""
        from torch.utils.checkpoint import checkpoint
        torch.manual_seed(1)
        first = torch.rand(4)
        assert torch.cuda.initial_seed() == 1
        torch.manual_seed(1)
        state, drawn = torch.cuda.get_rng_state(), torch.rand(4, device="cuda")
        assert torch.equal(torch.rand(4), first)
        torch.cuda.set_rng_state(state)
        with torch.random.fork_rng(devices=[0]):
            torch.rand(4, device="cuda")
        assert torch.equal(torch.rand(4, device="cuda"), drawn)
        assert isinstance(torch.Generator("cuda").manual_seed(0), torch.Generator)
        x = torch.ones(64, device="cuda", requires_grad=True)
        y = checkpoint(F.dropout, x, use_reentrant=False)
        y.sum().backward()
        assert torch.equal(x.grad, y)
    """)


def test_autocast_and_the_scaler(on_gpus):
    on_gpus("""
        model, x = torch.nn.Linear(2, 2).cuda(), torch.ones(2, device="cuda")
        with torch.autocast("cuda"):
            y = model(x)
            assert (y.dtype, y.softmax(0).dtype) == (torch.float16, torch.float32)
            with torch.autocast(x.device.type, enabled=False):
                assert model(x).dtype == torch.float32 and not torch.is_autocast_enabled()
        assert torch.amp.GradScaler("cuda").scale(torch.ones(1).cuda()) == 65536
    """)


def test_a_compiled_module_keeps_its_wrapper(on_gpus):
    on_gpus("""
        model = torch.compile(torch.nn.Linear(2, 2).cuda(), fullgraph=True)
        assert "_orig_mod.bias" in model.state_dict()
        assert torch.compile(dynamic=True)(model)(torch.ones(2).cuda()).is_cuda
    """)


#: `agrees` compares a function and its gradients with attention in float64.
ATTENTION = """
        def agrees(attend, mask, dtype=torch.float32, kv_heads=4, width=8, tokens=40):
            shapes = (2, 4, tokens, 8), (2, kv_heads, tokens, 8), (2, kv_heads, tokens, width)
            inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
            i = torch.arange(tokens)
            seen = mask(0, 0, i[:, None], i)
            wide = [x.double() for x in inputs]
            exact = F.scaled_dot_product_attention(*wide, seen, enable_gqa=True)
            outs = attend(*(x.cuda() for x in inputs)), exact
            got, want = ([y.double(), *torch.autograd.grad(y.square().sum(), inputs)] for y in outs)
            error = 1e-4 if dtype == torch.float32 else 0.2
            assert_close(got, want, atol=error, rtol=error)
        causal = lambda b, h, q, kv: q >= kv
        window = lambda b, h, q, kv: (q >= kv) & (q - kv <= 5)
"""


@pytest.mark.parametrize(
    ("options", "operator"),
    [("dtype=torch.bfloat16, kv_heads=2", "flash"), ("width=4", "efficient")],
)
def test_attention_calls_cudas_operators(on_gpus, options, operator):
    source = f"""
        from torch.utils.flop_counter import FlopCounterMode
        def attend(*inputs):
            with counter:
                return F.scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=True)
        counter = FlopCounterMode(display=False)
        agrees(attend, causal, {options})
        print(*counter.get_flop_counts()["Global"])
        seen = window(0, 0, torch.arange(40)[:, None], torch.arange(40)).cuda()
        agrees(lambda *inputs: F.scaled_dot_product_attention(*inputs, seen), window)
    """
    assert on_gpus(ATTENTION + source).stdout == f"aten._scaled_dot_product_{operator}_attention\n"


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_context_parallelism_gives_whole_attention(on_gpus, dtype, error):
    source = f"""
        from torch.distributed.tensor.experimental import context_parallel
        mesh = dist.init_device_mesh("cuda", [2])
        def attend(x):
            x = x.clone().requires_grad_()
            out = F.scaled_dot_product_attention(x, x, x, is_causal=True)
            return out.detach(), *torch.autograd.grad(out.sum(), x)
        torch.manual_seed(0)
        x = torch.randn(1, 2, 16, 8, device="cuda", dtype=torch.{dtype})
        expected = attend(x)
        with context_parallel(mesh, buffers=[x, *expected], buffer_seq_dims=[2] * 3):
            assert x.shape[2] == 8
            assert_close(attend(x), expected, atol={error}, rtol={error})
    """
    on_gpus(source, 2)


def test_flex_attention_has_a_backward_pass(on_gpus):
    source = """
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention
        blocks = create_block_mask(window, None, None, 200, 200, device="cuda")
        flex = torch.compile(flex_attention)
        masked = lambda *x: flex(*x, block_mask=blocks, enable_gqa=True)
        agrees(masked, window, kv_heads=2, tokens=200)
        agrees(lambda *x: flex(*x, lambda s, *at: s.where(causal(*at), -torch.inf)), causal)
    """
    on_gpus(ATTENTION + source)


def test_flash_attn_and_varlen_attention(on_gpus):
    source = """
        from flash_attn import flash_attn_func, flash_attn_varlen_func
        from torch.nn.attention.varlen import varlen_attn
        ends = torch.tensor([0, 40, 80], dtype=torch.int32, device="cuda")
        def batched(*inputs):
            inputs = (x.transpose(1, 2) for x in inputs)
            return flash_attn_func(*inputs, causal=True, window_size=(5, -1)).transpose(1, 2)
        def packed(call, **options):
            def attend(*inputs):
                inputs = (x.transpose(1, 2).flatten(0, 1) for x in inputs)
                out = call(*inputs, ends, ends, 40, 40, **options)
                return out.unflatten(0, (2, 40)).transpose(1, 2)
            return attend
        agrees(batched, window, kv_heads=2)
        agrees(packed(flash_attn_varlen_func, causal=True), causal)
        agrees(packed(varlen_attn, window_size=(5, 0), enable_gqa=True), window, kv_heads=2)
    """
    on_gpus(ATTENTION + source)


def test_scaled_and_grouped_products(on_gpus):
    on_gpus("""
        a, b = (torch.randn(n, 256, device="cuda").to(torch.float8_e4m3fn) for n in (32, 128))
        rows, blocks = torch.rand(32, 2), torch.rand(2, 1)
        left = a.float() * rows.repeat_interleave(128, 1)
        right = b.float().T * blocks.repeat_interleave(128, 0)
        assert_close(torch._scaled_mm(a, b.T, rows, blocks, out_dtype=torch.float32), left @ right)
        ends, experts = torch.tensor([16, 32], dtype=torch.int32), b.view(2, 64, 256).mT
        got = torch._scaled_grouped_mm(a, experts, torch.full([32], 2.0), torch.ones(2, 64), ends)
        assert_close(got, 2 * torch._grouped_mm(a.bfloat16(), experts.bfloat16(), ends))
        half = a.bfloat16()
        assert_close(torch.mm(half, half.T, out_dtype=torch.float32), a.float() @ a.float().T)
        assert torch.histc(torch.tensor([0, 2, 2]).cuda(), 3, 0, 3).tolist() == [1, 0, 2]
    """)


def test_sync_batch_norm_sees_the_whole_batch(on_gpus):
    source = """
        dist.init_process_group("nccl")
        torch.manual_seed(0)
        x, whole = torch.randn(4, 3, 5, requires_grad=True), torch.nn.BatchNorm1d(3)
        layer = torch.nn.parallel.DistributedDataParallel(torch.nn.SyncBatchNorm(3).cuda(), [rank])
        got, want = layer(x.chunk(2)[rank].cuda()), whole(x)
        gradients = [torch.autograd.grad(y.exp().sum(), x)[0].chunk(2)[rank] for y in (got, want)]
        assert_close(got.cpu(), want.chunk(2)[rank])
        assert_close(*gradients, atol=1e-4, rtol=0)
        assert_close(layer.module.running_var.cpu(), whole.running_var)
    """
    on_gpus(source, 2)


@pytest.mark.parametrize(
    "shard",
    [
        "fsdp.fully_shard(model, mesh=dist.init_device_mesh('cuda', [2]))",
        "model = fsdp.FullyShardedDataParallel(model, device_id=rank, sync_module_states=True)",
        "model = fsdp.FullyShardedDataParallel(model.cuda(), cpu_offload=fsdp.CPUOffload(True))",
    ],
    ids=["fsdp2", "fsdp1", "offloaded"],
)
def test_fsdp_trains_as_one_process_does(on_gpus, shard):
    source = f"""
        import copy
        from torch.distributed import fsdp
        dist.init_process_group("nccl")
        torch.manual_seed(0)
        model, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
        whole = copy.deepcopy(model)
        {shard}
        assert model(x.cuda()).is_cuda
        for each, batch in ((model, x[rank].cuda()), (whole, x)):
            each(batch).square().mean().backward()
            torch.optim.SGD(each.parameters(), 0.1).step()
        assert_close(model(x.cuda()).cpu(), whole(x))
    """
    on_gpus(source, 2)


def test_options_that_torch_allows_only_on_gpus(on_gpus):
    source = """
        from torch.distributed import tensor
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
        mesh = dist.init_device_mesh("cuda", [2])
        assert tensor.randn(4, device_mesh=mesh, placements=[tensor.Shard(0)]).to_local().is_cuda
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).cuda())
        model.register_comm_hook(None, bf16_compress_hook)
        model(torch.full([1], 1.0 + rank).cuda()).backward()
        torch.optim.Adam(model.parameters(), capturable=True).step()
        assert model.module.weight.grad.item() == 1.5
    """
    on_gpus(source, 2)


def test_transformers_finds_flash_attn(on_gpus):
    if importlib.util.find_spec("transformers") is None:
        pytest.skip("transformers is not installed")
    on_gpus("""
        from transformers import LlamaConfig, LlamaModel
        sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, vocab_size=8)
        model = LlamaModel(LlamaConfig(**sizes, num_attention_heads=2)).to("cuda", torch.bfloat16)
        tokens = torch.randint(8, (2, 6)).cuda()
        mask = torch.ones(2, 6, device="cuda").triu().long()
        expected = model(tokens, mask).last_hidden_state
        model.set_attn_implementation("flash_attention_2")
        got = model(tokens, mask).last_hidden_state
        assert_close(got[mask.bool()], expected[mask.bool()], atol=0.05, rtol=0.05)
    """)


KERNELS = """
        import triton, triton.language as tl
        @triton.autotune([triton.Config({"BLOCK": 4})], key=[])
        @triton.jit
        def double(x, BLOCK: tl.constexpr):
            tl.store(x + tl.arange(0, BLOCK), 2 * tl.load(x + tl.arange(0, BLOCK)))
        torch.library.define("mine::negate", "(Tensor x) -> Tensor")
        x = torch.ones(4, device="cuda")
        double[(triton.cdiv(4, 4),)](x)
        print(torch.ops.mine.negate(x).tolist())
"""


def test_a_kernel_that_cannot_run_is_named_and_takes_a_stand_in(on_gpus):
    stand_ins = Path("stand_ins.py")
    stand_ins.write_text("from twinrank.torch import stand_in\n")
    for name, line, function in (("double", 9, "x.mul_(2)"), ("mine::negate", 10, "-x")):
        result = on_gpus(KERNELS, 1, "--stand-ins", "stand_ins.py", fails=True)
        assert f"{name}, which script.py:{line} launches" in result.stderr
        stand_ins.write_text(f"{stand_ins.read_text()}stand_in('{name}')(lambda x: {function})\n")
    assert on_gpus(KERNELS, 1, "--stand-ins", "stand_ins.py").stdout == "[-2.0, -2.0, -2.0, -2.0]\n"


def test_a_default_device_does_not_override_an_explicit_one(on_gpus):
    on_gpus("""
        torch.ones(1).cuda()
        with torch.device("cpu"):
            assert not torch.ones(1).is_cuda
        with torch.device("cuda"):
            assert torch.ones(1).is_cuda and torch.ones(1).device.type == "cuda"
            assert not torch.ones(1, device="cpu").is_cuda and not torch.ones(1).to("cpu").is_cuda
    """)


def test_fsdp1_in_mixed_precision_has_no_race_and_zero_can_be_imported(on_gpus):
    script = """
        from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision
        __import__("torch.distributed.optim")
        dist.init_process_group("nccl")
        policy = MixedPrecision(param_dtype=torch.bfloat16)
        model = FullyShardedDataParallel(
            torch.nn.Linear(8, 8), mixed_precision=policy, device_id=dist.get_rank()
        )
        for _ in range(3):
            model(torch.ones(2, 8).cuda()).sum().backward()
        assert next(model.parameters()).is_cuda
    """
    on_gpus(script, 2)


def test_fully_shard_without_a_mesh_moves_the_model_to_the_gpu(on_gpus):
    script = """
        from torch.distributed.fsdp import fully_shard
        dist.init_process_group("nccl")
        assert fully_shard(torch.nn.Linear(8, 8)).weight.to_local().is_cuda
    """
    on_gpus(script, 2)
