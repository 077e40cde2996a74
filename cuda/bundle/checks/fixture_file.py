"""Writes a fixture of one rank through twinrank's own libhdf5, since the host may have no h5py.

Usage: fixture_file.py LIBHDF5 FILE, with the pickled arguments of `write` on standard input.
It is a program of its own because it needs twinrank's library path, which might break torch.
"""

import ctypes
import pickle
import sys
from typing import Any

#: A tensor's type as PyTorch names it, its shape, and its elements' bytes in row-major order.
Tensor = tuple[str, tuple[int, ...], bytes]

#: HDF5 has no types for the others, which fixtures store as raw bits with an attribute `dtype`.
_RAW_BITS = {"bfloat16": "STD_U16LE", "float8_e4m3fn": "STD_U8LE", "float8_e5m2": "STD_U8LE"}
_Id = ctypes.c_int64
_DEFAULT = _Id(0)
_TRUNCATE = 2


class Hdf5:
    """The few calls that a fixture needs. Closing the library closes what they open."""

    def __init__(self, library: str) -> None:
        self._library = ctypes.CDLL(library)
        self.call("H5open")

    def call(self, name: str, *arguments: Any) -> _Id:
        function = getattr(self._library, name)
        function.restype = _Id if "create" in name or name == "H5Tcopy" else ctypes.c_int
        result = function(*arguments)
        if result < 0:
            raise OSError(f"HDF5's {name} failed")
        return _Id(result)

    def group(self, parent: _Id, name: str) -> _Id:
        return self.call("H5Gcreate2", parent, name.encode(), _DEFAULT, _DEFAULT, _DEFAULT)

    def attribute(self, owner: _Id, name: str, value: int | str) -> None:
        if isinstance(value, str):
            data = value.encode() + b"\0"
            kind = self.call("H5Tcopy", self._type("C_S1"))
            self.call("H5Tset_size", kind, ctypes.c_size_t(len(data)))
        else:
            data, kind = value.to_bytes(8, "little", signed=True), self._type("STD_I64LE")
        attribute = self.call(
            "H5Acreate2", owner, name.encode(), kind, self._space(()), _DEFAULT, _DEFAULT
        )
        self.call("H5Awrite", attribute, kind, data)

    def dataset(self, group: _Id, name: str, tensor: Tensor) -> None:
        dtype, shape, data = tensor
        kind = self._element_type(dtype)
        dataset = self.call(
            "H5Dcreate2", group, name.encode(), kind, self._space(shape), *[_DEFAULT] * 3
        )
        self.call("H5Dwrite", dataset, kind, _DEFAULT, _DEFAULT, _DEFAULT, data)
        if dtype in _RAW_BITS:
            self.attribute(dataset, "dtype", dtype)

    def _space(self, shape: tuple[int, ...]) -> _Id:
        sizes = (ctypes.c_uint64 * len(shape))(*shape)
        return self.call("H5Screate_simple", len(shape), sizes, None)

    def _type(self, name: str) -> _Id:
        return _Id.in_dll(self._library, f"H5T_{name}_g")

    def _element_type(self, dtype: str) -> _Id:
        if dtype != "float16":
            return self._type({"float32": "IEEE_F32LE", **_RAW_BITS}[dtype])
        # The sign's bit, the exponent's first bit and width, and the same for the mantissa.
        kind = self.call("H5Tcopy", self._type("IEEE_F32LE"))
        self.call("H5Tset_fields", kind, *map(ctypes.c_size_t, (15, 10, 5, 0, 10)))
        self.call("H5Tset_size", kind, ctypes.c_size_t(2))
        self.call("H5Tset_ebias", kind, ctypes.c_size_t(15))
        return kind


def write(
    hdf5: Hdf5,
    path: str,
    attributes: dict[str, str],
    parameters: dict[str, int | str],
    tensors: dict[str, dict[str, Tensor]],
) -> None:
    """`attributes` has the algorithm and the producer, and `tensors` has inputs and outputs."""
    file = hdf5.call("H5Fcreate", path.encode(), _TRUNCATE, _DEFAULT, _DEFAULT)
    hdf5.attribute(file, "format", "twinrank-fixture")
    hdf5.attribute(file, "version", 1)
    hdf5.attribute(file, "world_size", 1)
    for name, text in attributes.items():
        hdf5.attribute(file, name, text)
    params = hdf5.group(file, "params")
    for name, value in parameters.items():
        hdf5.attribute(params, name, value)
    rank = hdf5.group(hdf5.group(file, "ranks"), "0")
    for role, named in tensors.items():
        group = hdf5.group(rank, role)
        for name, tensor in named.items():
            hdf5.dataset(group, name, tensor)
    hdf5.call("H5close")


if __name__ == "__main__":
    write(Hdf5(sys.argv[1]), sys.argv[2], *pickle.load(sys.stdin.buffer))
