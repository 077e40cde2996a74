"""Has `twinrank validate` judge torch's own results. It needs no package other than torch."""

import argparse
import ctypes
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch

import fixture_file
from torch_cases import SUBJECTS, Case, Tensors, type_name
from torch_device import SKIPPED, describe, open_device

_ACCEPTED = ("identical", "within rounding")


def _as_bytes(tensor: torch.Tensor) -> fixture_file.Tensor:
    tensor = tensor.detach().cpu().contiguous()
    data = ctypes.string_at(tensor.data_ptr(), tensor.nbytes)
    return type_name(tensor.dtype), tuple(tensor.shape), data


class Twinrank:
    """The command, and the HDF5 library that it links."""

    def __init__(self, program: str, library_path: str | None) -> None:
        self._program = program
        self._environment = os.environ | ({"LD_LIBRARY_PATH": library_path} if library_path else {})
        linked = subprocess.check_output(["ldd", program], env=self._environment, text=True)
        self._hdf5 = re.findall(r"libhdf5\S* => (/.*) \(0x", linked)
        if not self._hdf5:
            print(f"{program} loads no libhdf5, with which to write fixtures")
            sys.exit(SKIPPED)

    def write(self, path: Path, case: Case, outputs: Tensors, producer: str) -> None:
        tensors = {
            role: {name: _as_bytes(tensor) for name, tensor in named.items()}
            for role, named in (("inputs", case.inputs), ("outputs", outputs))
        }
        attributes = {"algorithm": case.algorithm, "producer": producer}
        subprocess.run(
            [sys.executable, "-I", "-S", fixture_file.__file__, self._hdf5[0], path],
            input=pickle.dumps((attributes, case.parameters, tensors)),
            env=self._environment,
            check=True,
        )

    def validate(self, path: Path, *flags: str) -> str:
        """Logs twinrank's report, and returns its verdict."""
        done = subprocess.run(
            [self._program, "validate", path.name, *flags],
            cwd=path.parent,
            env=self._environment,
            capture_output=True,
            text=True,
        )
        print(done.stdout + done.stderr, end="")
        if done.returncode != 0:
            return "wrong" if done.returncode == 1 else "not judged"
        return "identical" if done.stdout.startswith(f"{path.name}: identical") else _ACCEPTED[1]


def judge(twinrank: Twinrank, path: Path, bitwise: bool) -> str:
    if not bitwise:
        return twinrank.validate(path)
    verdict = twinrank.validate(path, "--arithmetic", "hopper", "--bitwise")
    # The rounding tells another order of sums, such as a split K, from a wrong product.
    if verdict == "wrong" and twinrank.validate(path) in _ACCEPTED:
        return "within rounding but not the `hopper` bits"
    return verdict


def check(cases: list[Case], device: torch.device, twinrank: Twinrank, keep: Path | None) -> int:
    """Judges every case, prints the tally last, and returns the exit status."""
    verdicts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            try:
                outputs = case.compute({name: x.to(device) for name, x in case.inputs.items()})
            except (RuntimeError, ValueError) as error:
                print(f"{case.name}: {error}")
                verdicts["refused by torch"] += 1
                continue
            path = Path(folder, f"torch-{case.name}.h5")
            twinrank.write(path, case, outputs, describe(device))
            verdict = judge(twinrank, path, case.bitwise)
            verdicts[verdict] += 1
            if keep and verdict not in _ACCEPTED:
                shutil.copy(path, keep)
    how = "bit for bit" if any(case.bitwise for case in cases) else "by rounding"
    tally = ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items()))
    print(f"{describe(device)}, judged {how}: {tally}")
    return int(any(verdict not in _ACCEPTED for verdict in verdicts))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=SUBJECTS)
    parser.add_argument("--device", default="cuda", help="where torch computes")
    parser.add_argument("--twinrank", required=True, type=os.path.abspath, help="the command")
    parser.add_argument("--library-path", help="LD_LIBRARY_PATH for the command")
    parser.add_argument("--keep", type=Path, help="a folder for the fixtures that do not pass")
    arguments = parser.parse_args()
    device = open_device(arguments.device)
    torch.manual_seed(0)
    cases = list(SUBJECTS[arguments.subject](device))
    if not cases:
        print(f"{describe(device)} has no {arguments.subject}")
        return SKIPPED
    twinrank = Twinrank(arguments.twinrank, arguments.library_path)
    return check(cases, device, twinrank, arguments.keep)


if __name__ == "__main__":
    sys.exit(main())
