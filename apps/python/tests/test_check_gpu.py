"""check-gpu's search for libraries, its time limits and its report.

Small stand-ins take the place of the bundle's programs, so most of these tests need no CUDA.
"""

import os
import re
import shutil
import signal
import subprocess
import sysconfig
import tarfile
import time
import venv
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[3]
BUNDLE = SOURCE / "cuda/bundle"
BUILD = Path(shutil.which("twinrank")).parents[1]
HAS_EMULATOR = (BUILD / "lib/emulator/libnccl.so.2").exists()

TWINRANK = """case "$*" in
  *--version*) echo twinrank 0 ;;
  *ampere*) echo "does not have the ampere arithmetic" >&2 ;;
  *--json*) echo '  "device_name": "A stand-in",' ;;
  *"--gpus 4096"*) echo "this process sees 1;" ;;
  *--rendezvous*) [ "$NCCL_DEBUG" = WARN ] && echo "NCCL WARN from $NCCL_HOSTID"; exit 3 ;;
esac"""
PASSES = "echo '[  PASSED  ] 2 tests.'"
# One child stays in the step's process group, one leaves it and is orphaned, and one clears its
# environment. None of them obeys SIGTERM.
HANGS_IN_PROBES = f"""case "$*" in *Probe*)
  echo '[ RUN      ] A.Hang'
  trap '' TERM
  sleep 300 & echo $! >>"$0.pids"
  (setsid sleep 300 & echo $! >>"$0.pids")
  env -i sleep 300 & echo $! >>"$0.pids"
  wait ;;
esac
{PASSES}"""


def script(path, text):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def compile_c(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-fPIC", "-o", path, "-Wl,--no-as-needed", *flags, "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def library(path, source="", *flags):
    return compile_c(path, source, "-shared", f"-Wl,-soname,{path.name}", *flags)


def nccl(folder, version):
    return library(folder / "libnccl.so.2", f'char text[] = "NCCL version {version}+cuda";')


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Host:
    """An unpacked bundle, and an active virtual environment with no packages."""

    def __init__(self, folder):
        self.root, self.out = folder / "the bundle", folder / "the results"
        self.bin = self.root / "bin"
        self.bin.mkdir(parents=True)
        shutil.copy(BUNDLE / "check-gpu", self.root)
        (self.root / "checks").symlink_to(BUNDLE / "checks")
        (self.root / "fixtures").symlink_to(SOURCE / "data/fixtures")
        script(self.bin / "twinrank", TWINRANK)
        script(self.bin / "cuda_tests", PASSES)
        self.venv = folder / "venv"
        venv.create(self.venv, symlinks=True)
        self.nvidia = Path(sysconfig.get_path("purelib", vars={"base": self.venv}), "nvidia")
        self.environment = {"PATH": os.defpath, "VIRTUAL_ENV": str(self.venv)}

    def link(self, runtime, cublas):
        """Adds a plug-in and a benchmark that need these libraries, and do not say where."""
        library(self.root / "lib/twinrank/libtwinrank-cuda.so", "", library(runtime))
        library(cublas, 'const char* rate(void) { return "0.90 of cuBLAS"; }')
        main = "#include <stdio.h>\nconst char* rate(void); int main(void) { puts(rate()); }"
        compile_c(self.bin / "twinrank-gpu-gemm", main, cublas)

    def start(self, *arguments, launcher=()):
        command = [*launcher, self.root / "check-gpu", *arguments, self.out]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env=self.environment, text=True, **pipes)

    def run(self, *arguments, status=0, launcher=()):
        process = self.start(*arguments, launcher=launcher)
        output = process.communicate(timeout=200)[0]
        assert process.returncode == status, output
        return output

    @property
    def report(self):
        return (self.out / "gpu-report.txt").read_text()

    @property
    def outcomes(self):
        """Each step's outcome, in order, apart from that of `device`."""
        lines = re.findall(r"^(passed|FAILED|skipped|not run) +(\S+)", self.report, re.MULTILINE)
        return [(name, outcome) for outcome, name in lines if name != "device"]

    def log(self, step):
        with tarfile.open(self.out / "gpu-logs.tar.gz") as archive:
            return archive.extractfile(f"gpu-logs/{step}.txt").read().decode()

    def hung_processes(self):
        path = self.bin / "cuda_tests.pids"
        return path.read_text().split() if path.exists() else []


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize(
    ("major", "runtime_folder", "cublas_folder"),
    [(12, "cuda_runtime", "cublas"), (13, "cu13", "cu13")],
)
@pytest.mark.parametrize("python", ["active", "on the PATH", "named"])
def test_pips_libraries_are_used_and_named(host, major, runtime_folder, cublas_folder, python):
    runtime = host.nvidia / runtime_folder / f"lib/libcudart.so.{major}"
    cublas = host.nvidia / cublas_folder / f"lib/libcublas.so.{major}"
    host.link(runtime, cublas)
    pips_nccl = nccl(host.nvidia / "nccl/lib", "2.27.3")
    if python != "active":
        del host.environment["VIRTUAL_ENV"]
    if python == "on the PATH":
        host.environment["PATH"] = f"{host.venv}/bin:{os.defpath}"
    flags = ["--python", host.venv / "bin/python"] if python == "named" else []
    host.run("--only", "rate-float32,rate-bfloat16,rate-fp8", *flags)
    assert f"CUDA runtime: {runtime}\n" in host.report
    assert f"cuBLAS:       {cublas}\n" in host.report
    assert f"NCCL:         {pips_nccl}, version 2.27.3\n" in host.report
    assert host.report.count(": 0.90 of cuBLAS") == 3


def test_a_library_of_another_cuda_is_named_and_not_used(host, tmp_path):
    host.link(tmp_path / "gone/libcudart.so.99", tmp_path / "gone/libcublas.so.99")
    other = library(host.nvidia / "cublas/lib/libcublas.so.12")
    host.run("--only", "rate-float32")
    assert host.outcomes == [("rate-float32", "skipped")]
    assert f"there is no libcublas.so.99; {other} is for another major version" in host.report


def test_the_first_nccl_that_is_new_enough_is_taken(host, tmp_path):
    pips = nccl(host.nvidia / "nccl/lib", "2.26.2")
    new, old = nccl(tmp_path / "new", "2.100.0"), nccl(tmp_path / "old", "2.9.9")
    for variable, value, taken in [
        ("LD_LIBRARY_PATH", new.parent, new),
        ("LD_LIBRARY_PATH", old.parent, pips),
        ("TWINRANK_NCCL", old, old),
    ]:
        host.environment[variable] = str(value)
        host.run("--only", "device")
        assert f"NCCL:         {taken}," in host.report


def test_a_step_that_hangs_is_killed_and_the_rest_go_on(host):
    script(host.bin / "cuda_tests", HANGS_IN_PROBES)
    host.run("--only", "kernels,probe-zeros", "--limit", "3", status=1)
    assert host.outcomes == [("probe-zeros", "FAILED"), ("kernels", "passed")]
    assert "killed at its time limit of 3 s, after: [ RUN      ] A.Hang" in host.report
    assert "A.Hang" in host.log("probe-zeros")
    assert len(host.hung_processes()) == 3
    assert not any(map(is_alive, host.hung_processes()))
    assert sorted(path.name for path in host.out.iterdir()) == ["gpu-logs.tar.gz", "gpu-report.txt"]


def test_steps_that_the_budget_cuts_are_not_run(host):
    script(host.bin / "cuda_tests", HANGS_IN_PROBES)
    start = time.monotonic()
    host.run("--only", "kernels,probe-zeros", "--budget", "13", status=1)
    assert time.monotonic() - start < 13
    assert host.outcomes == [("probe-zeros", "not run"), ("kernels", "not run")]


def test_a_signal_ends_the_step_and_leaves_the_report(host):
    script(host.bin / "cuda_tests", HANGS_IN_PROBES)
    process = host.start("--only", "kernels,probe-zeros")
    while len(host.hung_processes()) < 3 and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=20)
    assert process.returncode == 1
    assert host.outcomes == [("probe-zeros", "not run"), ("kernels", "not run")]
    assert "A.Hang" in host.log("probe-zeros")
    assert not any(map(is_alive, host.hung_processes()))


def test_two_hangs_leave_most_of_the_budget(host):
    limits = sorted(int(line.split()[1]) for line in host.run("--list").splitlines())
    assert sum(limits[-2:]) < 480 / 2
    assert not host.out.exists()


@pytest.mark.parametrize(
    ("cuda_tests", "outcome", "detail"),
    [
        (PASSES, "passed", "2 passed, 0 failed"),
        (f"{PASSES}; exit 70", "FAILED", "2 passed"),
        ("echo '[  PASSED  ] 0 tests.'", "FAILED", "0 passed"),
        ("echo '[ RUN      ] A.B'; exit 139", "FAILED", "ended with status 139, in A.B"),
        (
            f"echo '[  FAILED  ] A.B (1 ms)'; {PASSES}; echo '[  FAILED  ] 1 test, below:'; exit 1",
            "FAILED",
            "2 passed, 1 failed; the first failure is A.B",
        ),
        (
            r"printf 'a.cpp:1: Skipped\nno cores\n[  PASSED  ] 0 tests.\n[  SKIPPED ] 1 test\n'",
            "skipped",
            "no cores",
        ),
    ],
)
def test_a_step_passes_only_if_its_tests_ran_and_passed(host, cuda_tests, outcome, detail):
    script(host.bin / "cuda_tests", cuda_tests)
    host.run("--only", "fp8-quantize", status=int(outcome == "FAILED"))
    assert host.outcomes == [("fp8-quantize", outcome)]
    assert detail in host.report


def test_nccls_log_has_what_a_diagnosis_needs(host):
    host.run("--only", "nccl-sockets", status=1)
    log = host.log("nccl-sockets")
    assert "The interface lo is " in log
    assert re.search(r"Size .*\n.* \d+%", log)
    assert all(f"process {i}: NCCL WARN from twinrank-{i}\n" in log for i in range(8))


def test_no_gpu_is_status_3(host):
    script(host.bin / "twinrank", 'case "$*" in *cuda*) echo no driver >&2; exit 3 ;; esac')
    assert "no driver" in host.run(status=3)
    assert host.outcomes == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "kernel"], "no step is named 'kernel'; see --list"),
        (["--limit", "1m"], "--limit is '1m'"),
        (["--budget", "0"], "--budget is '0'"),
        (["--python", "absent"], "--python is 'absent'"),
        (["--fast"], "there is no option --fast"),
        (["another"], "give one folder"),
    ],
)
def test_bad_usage_is_status_2(host, arguments, message):
    assert message in host.run(*arguments, status=2)


@pytest.mark.skipif(not HAS_EMULATOR, reason="the GPU back end is not built")
def test_nccl_runs_on_the_emulator_from_pips_folders(host):
    (host.bin / "twinrank").unlink()
    (host.bin / "twinrank").symlink_to(BUILD / "bin/twinrank")
    (host.root / "lib").symlink_to(BUILD / "lib")
    for folder, name in [("cu13", "libcudart.so.*"), ("nccl", "libnccl.so.2")]:
        (host.nvidia / folder / "lib").mkdir(parents=True)
        shutil.copy(next(BUILD.glob(f"lib/emulator/{name}")), host.nvidia / folder / "lib")
    emulator = [BUILD / "bin/twinrank-emulate", "--", "env", "-u", "LD_LIBRARY_PATH"]
    host.run("--only", "nccl-sockets", launcher=emulator)
    assert host.outcomes == [("nccl-sockets", "passed")]
    assert host.report.count(str(host.nvidia)) == 2


def test_attentions_rates_go_from_the_benchmark_to_torch(host):
    host.link(host.nvidia / "cu13/lib/libcudart.so.13", host.nvidia / "cu13/lib/libcublas.so.13")
    rates = "0.9 of cuBLAS; attention runs at 1.2e+03 TFLOP/s forward and 45.6 backward"
    library(host.nvidia / "cu13/lib/libcublas.so.13", f'char* rate() {{ return "{rates}"; }}')
    (host.nvidia.parent / "torch").mkdir()
    (host.nvidia.parent / "torch/__init__.py").write_text("import sys; print(*sys.argv); exit()")
    host.run("--only", "rate-attention")
    assert "flash_rate.py 1.2e+03 45.6 --device cuda" in host.report


def audit(*folders):
    return subprocess.run([BUNDLE / "audit-runpaths", *folders], capture_output=True, text=True)


def test_nothing_that_is_built_seeks_libraries_in_the_working_folder():
    done = audit(*(BUILD / name for name in ("bin", "lib", "python") if (BUILD / name).exists()))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("tag", ["--enable-new-dtags", "--disable-new-dtags"])
def test_the_audit_finds_empty_and_relative_entries(tmp_path, tag):
    bad = {"/a:", ":/a", "/a::/b", ".", "/a:lib"}
    for i, path in enumerate([*bad, "/a", "$ORIGIN/../lib:/a b"]):
        library(tmp_path / f"lib{i}.so", "", f"-Wl,{tag},-rpath,{path}")
    done = audit(tmp_path)
    assert done.returncode == 1
    assert set(re.findall(r"path is '(.*)'", done.stderr)) == bad


def test_torch_is_taken_from_the_python_that_has_it(host):
    host.run("--only", "torch-gemm", "--python", host.venv / "bin/python")
    assert host.outcomes == [("torch-gemm", "skipped")]
    packages = host.nvidia.parent
    (packages / "torch").mkdir()
    (packages / "torch/__init__.py").write_text("import sys; sys.exit(f'in {sys.prefix}')")
    host.run("--only", "torch-gemm", status=1)
    assert f"torch's GEMMs: in {host.venv} " in host.report
