"""FP8 from Python: quantising against PyTorch's casts, importing, and validating scaled GEMMs."""

import hashlib
import os
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest

import twinrank

torch = pytest.importorskip("torch")

FORMATS = [torch.float8_e4m3fn, torch.float8_e5m2]
LINEAR = "all-gather-linear"


def codes(tensor):
    """The bits, with one code for every NaN."""
    return torch.where(tensor.float().isnan(), 0x7F, tensor.view(torch.uint8))


@pytest.mark.parametrize("dtype", FORMATS, ids=str)
def test_casts_as_pytorch_does(dtype):
    # Every 16-bit value, and the float32 neighbours of each bfloat16, which straddle every tie.
    halves = torch.arange(-(2**15), 2**15).to(torch.int16)
    words = (halves.int() << 16)[:, None] + torch.tensor([-1, 0, 1], dtype=torch.int32)
    for x in (halves.view(torch.float16), halves.view(torch.bfloat16), words.view(torch.float32)):
        matrix = x.reshape(256, -1)
        values, _ = twinrank.quantize(matrix, dtype, scales=torch.tensor(1.0))
        # Older versions of PyTorch cast to NaN where e4m3 now saturates.
        in_range = matrix.clamp(-448, 448) if dtype == torch.float8_e4m3fn else matrix
        assert torch.equal(codes(values), codes(in_range.to(dtype)))


def expand(scales, shape, rows):
    """Gives each element its scale. `rows` rows share one."""
    if scales.ndim == 0 or scales.shape[-2:] == (shape[-2], 1):
        return scales
    by_row = scales.repeat_interleave(rows, -2)[..., : shape[-2], :]
    return by_row.repeat_interleave(128, -1)[..., : shape[-1]]


@pytest.mark.parametrize(
    ("scaling", "amax"),
    [
        ("tensorwise", lambda x: x.amax()),
        ("rowwise", lambda x: x.amax(-1, keepdim=True)),
        ("blockwise_1x128", lambda x: x.reshape(256, 3, 128).amax(-1)),
        ("blockwise_128x128", lambda x: x.reshape(2, 128, 3, 128).amax((1, 3))),
    ],
)
def test_scales_map_the_largest_magnitude_to_the_largest_value(scaling, amax):
    x = torch.randn(256, 384, generator=torch.Generator().manual_seed(0)).bfloat16()
    values, scales = twinrank.quantize(x, scaling=scaling)
    assert torch.equal(scales, amax(x.float().abs()) / torch.tensor(448.0))
    divisors = expand(scales, x.shape, 128 if scaling == "blockwise_128x128" else 1)
    assert torch.equal(codes(values), codes((x.float() / divisors).to(torch.float8_e4m3fn)))


def test_quantize_refuses_what_it_cannot_do():
    x = np.ones((2, 2), "f4")
    for arguments, message in [
        ({"x": x, "dtype": "float16"}, "must be float8_e4m3fn or float8_e5m2"),
        ({"x": x, "scaling": "rowise"}, "did you mean 'rowwise'"),
        ({"x": x[0]}, "rows and columns"),
        ({"x": x, "scales": np.ones(3, "f4")}, r"must be float32\[\]"),
    ]:
        with pytest.raises(twinrank.InputError, match=message):
            twinrank.quantize(**arguments)


def test_hopper_gives_the_bits_of_cublaslt_on_an_h100():
    path = Path(os.environ.get("TWINRANK_FP8_GEMM_RESULTS", ""))
    if not path.is_file():
        pytest.skip("TWINRANK_FP8_GEMM_RESULTS names no file of results")
    with h5py.File(path) as cases:
        assert len(cases) > 0
        for name, case in cases.items():
            x, weight = (
                case[key][()].view(getattr(ml_dtypes, case[key].attrs["dtype"]))
                for key in ("x", "weight")
            )
            inputs = {key: case[key][()] for key in ("x_scale", "weight_scale")}
            parameters = {key: case.attrs[key] for key in ("fast_accum", "out_dtype")}
            inputs |= {"x": x[None], "weight": weight}
            y = twinrank.run(LINEAR, [inputs], arithmetic="hopper", **parameters)[0]["y"]
            assert hashlib.sha256(y.tobytes()).hexdigest() == case.attrs["gpu_sha256"], name


def quantized_ranks(scaling, hidden=384, shift=0.0):
    """Two ranks' operands. Rows and blocks of columns differ in magnitude, as real ones do."""
    generator = torch.Generator().manual_seed(1)

    def operand(rows, kind):
        x = torch.randn(rows, hidden, generator=generator) + shift
        sizes = 0.3 + torch.rand(-(-rows // 128), hidden // 128, generator=generator)
        x *= expand(sizes, x.shape, 128) * (0.3 + torch.rand(rows, 1, generator=generator))
        return twinrank.quantize(x, scaling=kind)

    ranks = []
    for _ in range(2):
        x, x_scale = operand(24, "blockwise_1x128" if scaling == "blockwise" else scaling)
        weight, weight_scale = operand(
            256, "blockwise_128x128" if scaling == "blockwise" else scaling
        )
        ranks.append(
            {"x": x[None], "x_scale": x_scale, "weight": weight, "weight_scale": weight_scale}
        )
    return ranks


def in_pytorch(ranks, dtype, **mistakes):
    """Dequantises and multiplies in float32. Each mistake changes the scales that it names."""

    def operand(rank, name, rows):
        scales = mistakes.get(f"{name}_scale", lambda scales: scales)(rank[f"{name}_scale"])
        return rank[name].float() * expand(scales, rank[name].shape, rows)

    x = torch.cat([operand(rank, "x", 1) for rank in ranks], 1)
    return [{"y": (x @ operand(rank, "weight", 128).T).to(dtype)} for rank in ranks]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("scaling", ["tensorwise", "rowwise", "blockwise"])
def test_a_correct_product_is_within_rounding(scaling, dtype):
    ranks = quantized_ranks(scaling)
    validation = twinrank.validate(LINEAR, ranks, in_pytorch(ranks, dtype), out_dtype=dtype)
    assert validation, validation


@pytest.mark.parametrize("fast_accum", [False, True])
@pytest.mark.parametrize(("hidden", "shift"), [(128, 0.0), (4096, 0.0), (4096, 0.5), (4096, 4.0)])
def test_an_h100s_product_is_identical_or_within_rounding(hidden, shift, fast_accum):
    ranks = quantized_ranks("rowwise", hidden, shift)
    settings = {"out_dtype": "float32", "fast_accum": fast_accum}
    outputs = twinrank.run(LINEAR, ranks, arithmetic="hopper", **settings)
    exact = twinrank.validate(LINEAR, ranks, outputs, arithmetic="hopper", bitwise=True, **settings)
    assert exact.verdict == "identical"
    assert not twinrank.validate(LINEAR, ranks, outputs, bitwise=True, **settings)
    by_rounding = twinrank.validate(LINEAR, ranks, outputs, **settings)
    assert by_rounding, by_rounding


def column_major(scales):
    return scales.reshape(scales.shape[::-1]).T


@pytest.mark.parametrize(
    ("scaling", "name", "mistake", "hint"),
    [
        ("blockwise", "weight_scale", column_major, "weight_scale transposed"),
        ("blockwise", "x_scale", column_major, "x_scale transposed"),
        ("blockwise", "x_scale", lambda s: s.T.reshape(s.shape), "x_scale transposed"),
        ("tensorwise", "x_scale", torch.reciprocal, "x_scale inverted"),
        ("rowwise", "weight_scale", torch.ones_like, "weight_scale ignored"),
        ("rowwise", "x_scale", lambda s: s[0, 0], "x_scale cut down to its first element"),
    ],
)
def test_a_wrong_scale_is_named(scaling, name, mistake, hint):
    ranks = quantized_ranks(scaling)
    outputs = in_pytorch(ranks, torch.bfloat16, **{name: mistake})
    validation = twinrank.validate(LINEAR, ranks, outputs)
    assert validation.verdict == "wrong"
    assert hint in str(validation)


def test_row_scales_may_have_the_shapes_of_scaled_mm():
    ranks = quantized_ranks("rowwise")
    reshaped = [
        rank | {"x_scale": rank["x_scale"].reshape(1, -1), "weight_scale": rank["weight_scale"].T}
        for rank in ranks
    ]
    for ours, theirs in zip(
        twinrank.run(LINEAR, ranks), twinrank.run(LINEAR, reshaped), strict=True
    ):
        assert torch.equal(ours["y"], theirs["y"])


@pytest.mark.parametrize(
    ("changed", "settings", "message"),
    [
        ({"x_scale": None}, {}, "'x_scale' is missing"),
        (
            {"weight_scale": torch.ones(3, 2)},
            {},
            r"or \[2, 3\] with one for each block of 128 x 128",
        ),
        ({"x_scale": torch.ones(24, 3).bfloat16()}, {}, "must be float32"),
        ({"weight": torch.ones(256, 384)}, {}, "quantise the weight too"),
        ({"x": torch.ones(1, 24, 384), "weight": torch.ones(256, 384)}, {}, "only FP8 operands"),
        ({"grad_y": torch.ones(1, 48, 256)}, {}, "no backward pass"),
        ({}, {"fast_accum": True}, "set fast_accum=0"),
    ],
)
def test_operands_that_do_not_fit_are_refused(changed, settings, message):
    with pytest.raises(twinrank.InputError, match=message):
        twinrank.run(LINEAR, [rank | changed for rank in quantized_ranks("blockwise")], **settings)


@pytest.mark.parametrize("dispatcher", ["alltoall", "deepep"])
def test_an_moe_in_fp8_needs_declaring_and_still_shows_bugs(dispatcher):
    sizes = {"tokens": 40, "hidden": 160, "intermediate": 136, "shared_intermediate": 64}
    case = twinrank.generate(
        "moe", world=2, dtype="bfloat16", backward=True, dispatcher=dispatcher, **sizes
    )
    in_fp8 = case.parameters | {"fp8": True}
    outputs = twinrank.run("moe", case.inputs, arithmetic="hopper", **in_fp8)
    validation = twinrank.validate("moe", case.inputs, outputs, **in_fp8)
    assert validation.verdict == "within rounding", validation
    assert twinrank.validate("moe", case.inputs, outputs, **case.parameters).verdict == "wrong"
    renormalised = twinrank.run("moe", case.inputs, **(in_fp8 | {"norm_topk_prob": True}))
    assert twinrank.validate("moe", case.inputs, renormalised, **in_fp8).verdict == "wrong"
