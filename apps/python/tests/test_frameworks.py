"""Trains tiny models for three steps in whole frameworks, as `./dev test --full torch` does.

Each must end with no fault and no warning. Where a CPU can run the same thing, the losses agree.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

SCRIPTS = Path(__file__).parent / "frameworks"
SIMULATED = ("-m", "twinrank.torch", "-n")
ON_GLOO = ("-m", "torch.distributed.run", "--nproc-per-node")


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(SCRIPTS), os.environ["PYTHONPATH"]]))
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("WANDB_MODE", "disabled")
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")


def output_of(*words):
    command = [sys.executable, *map(str, words)]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
    assert "twinrank.torch: warning" not in result.stdout
    return result.stdout


def losses_of(*words):
    losses = json.loads(re.findall(r"losses: (\[.*\])", output_of(*words))[0])
    assert losses[0] > losses[1] > losses[2]
    return losses


def test_the_trainer_has_gloos_losses():
    script = SCRIPTS / "hf_trainer.py"
    expected = losses_of(*ON_GLOO, 2, script, "ddp")
    for strategy in ("ddp", "fsdp2", "zero3"):
        assert losses_of(*SIMULATED, 2, script, strategy) == pytest.approx(expected, rel=1e-4)


def test_deepspeed_has_one_processs_losses():
    script = SCRIPTS / "deepspeed_zero3.py"
    assert losses_of(*SIMULATED, 2, script) == pytest.approx(losses_of(script, "plain"), rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_llamas_tensor_parallel_plan_matches_one_device(dtype):
    output_of(script := SCRIPTS / "hf_tensor_parallel.py", "save")
    assert "steps compared: 3" in output_of(*SIMULATED, 4, "--compare-with", 1, script, dtype)


def test_megatron_with_tensor_pipeline_and_data_parallelism():
    losses_of(*SIMULATED, 8, SCRIPTS / "megatron_gpt.py", 2, 2)


def write_titans_assets():
    """Its debug recipes read a tokenizer and a data set that its wheel does not have."""
    assets, words = Path("tests/assets"), ["<s>", "</s>", *map(str, range(30))]
    for folder in ("tokenizer", "c4_test"):
        (assets / folder).mkdir(parents=True)
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(words[:2])
    tokenizer.save(str(assets / "tokenizer/tokenizer.json"))
    special = {"bos_token": "<s>", "eos_token": "</s>"}
    (assets / "tokenizer/tokenizer_config.json").write_text(json.dumps(special))
    texts = (json.dumps({"text": " ".join(words[2 + row % 9 :])}) for row in range(400))
    (assets / "c4_test/data.json").write_text("\n".join(texts))


@pytest.mark.parametrize("recipe", ["fsdp", "tp", "pp", "cp", "ep"])
def test_torchtitan(recipe):
    write_titans_assets()
    train = ("-m", "torchtitan.train", "--module", "titan_recipes", "--config", recipe)
    # Ranks that do not hold the last stage log a loss of -1.
    logged = re.findall(r"step: +(\d) \S* \S*loss: +(\d+\.\d+)", output_of(*SIMULATED, 2, *train))
    first, second, third = (float(dict(logged)[step]) for step in "123")
    assert first > second > third


def test_torchtitans_tensor_parallelism_matches_one_device():
    write_titans_assets()
    compare = (2, "--compare-with", 1, "--reference-args=--config fsdp")
    train = ("-m", "torchtitan.train", "--module", "titan_recipes", "--config", "tp")
    assert "steps compared: 3" in output_of(*SIMULATED, *compare, *train)
