"""The command lines whose predicted numbers are kept in predictions.json, to detect any change."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from under_test import HERE, twinrank_json

GOLDEN = HERE / "predictions.json"
Numbers = dict[str, list[Any]]

_ATTENTION = "seq=65536 heads=32 kv_heads=8 head_dim=128 dtype=bfloat16"
_MOE = "tokens=2048 hidden=4096 intermediate=1024 num_experts=64 top_k=4 dtype=bfloat16"
_TENSOR = "shape=32,1024,2048 dtype=bfloat16 backward=1"
_SIZES = {
    "ring-attention-forward": f"{_ATTENTION} causal=1",
    "ring-attention-backward": f"{_ATTENTION} causal=1 layout=zigzag dp=2",
    "ulysses-attention": f"{_ATTENTION} backward=1",
    "moe": f"{_MOE} skew=0.8 backward=1",
    "jagged-all-to-all": "batch=512 mean_length=20 weights=1 variable_stride=1",
    "causal-conv1d": "seq=65536 sequences=5 channels=2048 activation=silu bias=1 backward=1",
    "all-gather-linear": "seq=32768 hidden=4096 features=1024 dtype=float16 bias=1 backward=1",
    "shard-parameters": "shape=4097,4099",
    "all-gather": _TENSOR,
    "reduce-scatter": _TENSOR,
    "all-reduce": _TENSOR,
    "all-to-all": _TENSOR,
    "split-sequence": f"{_TENSOR} grad_scale=down",
    "gather-sequence": _TENSOR,
    "split-from-second-dim": f"{_TENSOR} batch_size=1",
    "gather-from-second-dim": f"{_TENSOR} batch_size=2",
}
_PRESETS = ("dgx-a100", "dgx-h100", "dgx-h200", "dgx-b200", "gb200-nvl72", "aws-p5")
_COLLECTIVES = "all-reduce all-gather reduce-scatter broadcast reduce all-to-all send-recv"
_OTHER_COMMANDS = f"""
estimate moe --world 256 --cluster dgx-h100 --set tokens=4096 num_experts=256 top_k=8
estimate moe --world 64 --cluster files/derived.toml --exact --set {_MOE} skew=0.5
estimate moe --world 2 --cluster dgx-h100 --routing files/routing.csv --set top_k=2
estimate jagged-all-to-all --world 4 --cluster dgx-a100 --set key_splits=5,0,1,2 stagger=2
estimate ring-attention-forward --world 4096 --cluster dgx-h100 --set dp=64 seq=1M heads=8 causal=1
estimate all-reduce --world 16 --cluster files/calibrated.toml --set {_TENSOR}
run fixtures/portable/ring-8.h5 --cluster dgx-h100
run fixtures/portable/moe-32.h5 --cluster files/every-key.toml
run fixtures/portable/jagged-8.h5 --cluster files/derived.toml
run fixtures/pytorch/moe-idle-ranks.h5 --cluster dgx-b200
run fixtures/pytorch/jagged-uneven-batches.h5 --cluster dgx-a100
run fixtures/pytorch/conv-packed-silu.h5 --cluster aws-p5
plan llama-3-8b --cluster dgx-h100,dgx-a100 --price 2,1 --seq 8K --tokens-per-step 1M \
  --max-gpus 32 --step-budget 10s --top 1 --threads 1
plan llama-3-70b --cluster dgx-h100 --seq 128K --tokens-per-step 1M --top 2 --threads 1 \
  --layout gpus=128,tp=8,cp=4,pp=2/4
plan mixtral-8x7b --cluster dgx-b200 --seq 4K --tokens-per-step 512K --top 2 --threads 1 \
  --layout gpus=32,ep=8
plan gpt3-175b --cluster dgx-a100 --seq 2K --tokens-per-step 128K --top 2 --threads 1 \
  --layout gpus=64,tp=8,pp=8,interleave=3,attention=unfused,recompute=selective/full
sweep ring-attention-forward --world 8,32 --cluster dgx-h100,gb200-nvl72 --step-budget 10ms \
  --set {_ATTENTION}
sweep moe --world 8,16 --cluster aws-p5 --price 3 --set {_MOE} skew=0,1
"""


def command_lines() -> Iterator[str]:
    """Every case. Algorithms and collectives take the presets in turn, to cover all with few runs.

    derived.toml has a straggler NIC, and every-key.toml has jitter and four stragglers.
    """
    for index, (name, sizes) in enumerate(_SIZES.items()):
        for cluster in (
            _PRESETS[index % len(_PRESETS)],
            "files/derived.toml",
            "files/every-key.toml",
        ):
            yield f"estimate {name} --world 32 --cluster {cluster} --set {sizes}"
    # By default, identical ranks are recorded and timed once. These levels do less of that.
    for name in ("ring-attention-backward", "moe", "causal-conv1d"):
        for folding in ("none", "programs"):
            flags = f"--world 16 --cluster dgx-h100 --folding {folding}"
            yield f"estimate {name} {flags} --set {_SIZES[name]}"
    for index, name in enumerate(_COLLECTIVES.split()):
        for world, cluster in ((8, "dgx-h100"), (128, _PRESETS[index % len(_PRESETS)])):
            yield f"collective {name} --world {world} --cluster {cluster} -b 1K -e 1G -f 32"
    yield from (" ".join(line.split()) for line in _OTHER_COMMANDS.strip().splitlines())


def numbers(report: dict[str, Any]) -> Numbers:
    """A report's numbers by key, without its prose and its measured wall time.

    The critical path has a row for each source line, which an edit could move, so its rows are
    added up by operation. The one string that is kept is a plan's layout.
    """
    found: Numbers = defaultdict(list)

    def collect(key: str, value: Any) -> None:
        if key.endswith("critical_path"):
            for name in sorted({part["operation"] for part in value}):
                parts = [part for part in value if part["operation"] == name]
                steps, time_us = (sum(part[x] for part in parts) for x in ("steps", "time_us"))
                found[f"{key}.{name}"] = [steps, round(time_us, 6)]
        elif isinstance(value, dict):
            for name, item in value.items():
                collect(f"{key}.{name}".lstrip("."), item)
        elif isinstance(value, list):
            for item in value:
                collect(key, item)
        elif (not isinstance(value, str) and key != "elapsed_us") or key == "layouts.layout":
            found[key].append(float(f"{value:.12g}") if isinstance(value, float) else value)

    collect("", report)
    return dict(found)


def predict_command(line: str, folder: Path) -> Numbers:
    return numbers(twinrank_json(line, folder))
