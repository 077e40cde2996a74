"""Runs the commands and programs that the README and the manual show, and follows their links."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import twinrank

ROOT = Path(__file__).parents[3]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
#: The commands to run. The docs' other commands build or install twinrank, and `./dev test --full`
#: checks those.
TWINRANK_COMMAND = re.compile(r"twinrank|python -m twinrank")

CONFIG = {
    "model_type": "llama",
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 1024,
}
TRAIN = "import torch.distributed as dist\ndist.init_process_group()\ndist.barrier()\n"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    return [
        line
        for block in blocks(page, "sh")
        for line in block.splitlines()
        if TWINRANK_COMMAND.match(line)
    ]


def synthetic_nccl_log(name, operation):
    """An nccl-tests log of 16 ranks on 2 nodes, with 30 us of latency and 100 GB/s."""
    ranks = [
        f"#  Rank {r} Group 0 Pid 1 on node{r // 8} device {r % 8} [0x01] H100" for r in range(16)
    ]
    columns = "time algbw busbw #wrong"
    lines = [f"# Collective test starting: {name}_perf", "# Using devices", *ranks]
    lines.append(f"# size count type redop root {columns} {columns}")
    lines.append("# (B) (elements)" + " (us) (GB/s) (GB/s)" * 2)
    for size in (1 << power for power in range(10, 32, 3)):
        time_us = 30 + size / 1e5
        # On P ranks, busbw is algbw x 2(P - 1) / P for an all-reduce, and half that for an
        # all-to-all, whose count of 4-byte floats is per peer.
        passes, parts = (2, 1) if operation == "sum" else (1, 16)
        algbw = size / time_us / 1e3
        results = f"{time_us:.2f} {algbw:.2f} {algbw * passes * 15 / 16:.2f} 0"
        lines.append(f"{size} {size // 4 // parts} float {operation} -1 {results} {results}")
    return "\n".join(lines)


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    """Creates the files that the examples in the docs assume that the reader has."""
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(ROOT / "data")
    Path("apps").symlink_to(ROOT / "apps")
    Path("config.json").write_text(json.dumps(CONFIG))
    Path("train.py").write_text(TRAIN)
    Path("all_reduce.log").write_text(synthetic_nccl_log("all_reduce", "sum"))
    Path("alltoall.log").write_text(synthetic_nccl_log("alltoall", "none"))
    ring = twinrank.generate("ring-attention-backward", world=2, causal=1, seq=8, dtype="bfloat16")
    twinrank.write_fixture("F.h5", ring)
    for rank, outputs in enumerate(twinrank.run(ring.algorithm, ring.inputs, causal=1)):
        twinrank.save_rank(
            "dump", ring.algorithm, inputs=ring.inputs[rank], outputs=outputs, rank=rank, world=2
        )


def runnable(command):
    """Adapts a documented command to this build, or skips the test if the build cannot run it."""
    if re.search("cuda|emulate", command) and not shutil.which("twinrank-emulate"):
        pytest.skip(f"the GPU back end is not built, so the page was run only up to: {command}")
    if "mpirun" in command and not shutil.which("mpirun"):
        pytest.skip(f"there is no mpirun, so the page was run only up to: {command}")
    if "twinrank.torch" in command:
        pytest.importorskip("torch")
    if "--backend cuda" in command and "emulate" not in command:
        return f"twinrank-emulate --gpus 2 -- {command}"
    command = re.sub("^twinrank-import", "python -m twinrank._importing", command)
    return re.sub("^python", sys.executable, command)


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_commands_succeed(page):
    # Open MPI refuses by default to run as root, or to start more ranks than there are cores.
    mpi_settings = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    for command in commands(page):
        result = subprocess.run(
            ["bash", "-c", runnable(command)],
            capture_output=True,
            text=True,
            env=os.environ | mpi_settings,
            check=False,
        )
        assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize(
    "block", blocks(ROOT / "README.md", "console"), ids=lambda block: f"README: {block[2:40]}"
)
def test_the_outputs_that_are_shown_are_real(block):
    command, *shown = block.removeprefix("$ ").splitlines()
    if "train_llama" in command:
        pytest.importorskip("transformers")
    result = subprocess.run(
        ["bash", "-c", runnable(command)], capture_output=True, text=True, check=False
    )
    printed = result.stdout + result.stderr
    assert set(shown) - set(printed.splitlines()) == {"  ..."}, printed


PROGRAMS = [
    pytest.param(block, id=page.name)
    for page in PAGES
    for block in blocks(page, "python")
    if block.startswith("import")
]


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("program", PROGRAMS)
def test_programs_succeed(program):
    if "torch" in program:
        pytest.importorskip("torch")
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()


def anchors(page):
    """The anchors that GitHub makes from the page's headings."""
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target)
