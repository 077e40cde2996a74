"""Problems of one rank, with the outputs that torch computes for them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from torch_device import capability

Tensors = dict[str, torch.Tensor]
_E4M3, _E5M2 = torch.float8_e4m3fn, torch.float8_e5m2

#: M, N, K, the types of x, the weight and y, and fast accumulation. cuBLASLt splits K for some
#: shapes, which gives other bits. cuBLASLt 12.8 split none of these on an H100 PCIe.
_FP8_PRODUCTS = (
    (16, 16, 96, _E4M3, _E4M3, torch.float32, False),
    (256, 256, 32, _E4M3, _E4M3, torch.float32, True),
    (256, 256, 96, _E4M3, _E4M3, torch.float32, True),
    (32, 64, 1024, _E4M3, _E4M3, torch.bfloat16, True),
    (64, 192, 1024, _E4M3, _E5M2, torch.float16, True),
    (16, 192, 1920, _E4M3, _E4M3, torch.bfloat16, False),
    (48, 192, 1920, _E5M2, _E4M3, torch.float32, False),
    (48, 64, 4096, _E5M2, _E4M3, torch.float32, True),
)


@dataclass(frozen=True)
class Case:
    name: str
    algorithm: str
    parameters: dict[str, int | str]
    inputs: Tensors
    #: Takes the inputs on the device, and returns the outputs.
    compute: Callable[[Tensors], Tensors]
    #: Whether the outputs must have the bits of twinrank's `hopper` arithmetic.
    bitwise: bool = False


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _scaled_mm(dtype: torch.dtype, fast: bool, t: Tensors) -> Tensors:
    y = torch._scaled_mm(
        t["x"][0],
        t["weight"].t(),
        scale_a=t["x_scale"],
        scale_b=t["weight_scale"],
        out_dtype=dtype,
        use_fast_accum=fast,
    )
    return {"y": y[None]}


def fp8(device: torch.device) -> Iterator[Case]:
    """There are no cases on a GPU that has no FP8 tensor cores."""
    gpu = capability(device)
    if gpu is not None and gpu < (8, 9):
        return
    for m, n, k, x_type, weight_type, y_type, fast in _FP8_PRODUCTS:
        yield Case(
            f"fp8-{m}x{n}x{k}",
            "all-gather-linear",
            {"out_dtype": type_name(y_type), "fast_accum": int(fast)},
            {
                "x": torch.randn(1, m, k).to(x_type),
                "weight": torch.randn(n, k).to(weight_type),
                "x_scale": torch.rand(()) + 0.25,
                "weight_scale": torch.rand(()) + 0.25,
            },
            partial(_scaled_mm, y_type, fast),
            bitwise=gpu == (9, 0),
        )


def _linear(t: Tensors) -> Tensors:
    # By default, cuBLAS may round the partial sums of a split K to 16 bits, and the environment may
    # ask for TF32. The default rounding of `twinrank validate` allows neither.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.set_float32_matmul_precision("highest")
    return {"y": functional.linear(t["x"], t["weight"], t.get("bias"))}


def gemm(_device: torch.device) -> Iterator[Case]:
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        for m, n, k, has_bias in ((256, 384, 512, False), (33, 72, 4104, True)):
            inputs = {"x": torch.randn(1, m, k), "weight": torch.randn(n, k)}
            if has_bias:
                inputs["bias"] = torch.randn(n)
            inputs = {name: tensor.to(dtype) for name, tensor in inputs.items()}
            name = f"gemm-{type_name(dtype)}-{m}x{n}x{k}"
            yield Case(name, "all-gather-linear", {}, inputs, _linear)


def _attend(kernel: SDPBackend, causal: bool, t: Tensors) -> Tensors:
    q, k, v = (t[name].detach().requires_grad_() for name in "qkv")
    with sdpa_kernel(kernel):
        out = functional.scaled_dot_product_attention(
            q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), is_causal=causal
        ).transpose(1, 2)
        out.backward(t["grad_out"])
    return {"out": out, "grad_q": q.grad, "grad_k": k.grad, "grad_v": v.grad}


def attention(device: torch.device) -> Iterator[Case]:
    """Both passes, through each fused kernel that torch has on every supported GPU."""
    kernels = {"flash": SDPBackend.FLASH_ATTENTION}
    if device.type == "cuda":
        kernels["efficient"] = SDPBackend.EFFICIENT_ATTENTION
    for name, kernel in kernels.items():
        for dtype, tokens, head_dim, causal in (
            (torch.bfloat16, 384, 128, True),
            (torch.bfloat16, 200, 64, False),
            (torch.float16, 333, 64, True),
        ):
            shape = (1, tokens, 2, head_dim)
            yield Case(
                f"attention-{name}-{type_name(dtype)}-{tokens}x{head_dim}",
                "ring-attention-forward",
                {"causal": int(causal)},
                {role: torch.randn(shape).to(dtype) for role in ("q", "k", "v", "grad_out")},
                partial(_attend, kernel, causal),
            )


SUBJECTS = {"fp8": fp8, "gemm": gemm, "attention": attention}
