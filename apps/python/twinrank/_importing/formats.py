"""Reads one file with its format's own library. Nothing in it is run, and no other file is read."""

import io
import json
import math
import pickle
import re
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from .._native import Error, InputError, ResourceError
from .._saving import METADATA_KEY
from .._tensors import BFLOAT16, import_torch, is_torch, placed, to_numpy

_MOST_UNSTORED_BYTES = 64 << 20
_MOST_DEPTH = 16
_MOST_VALUES = 100_000


@dataclass
class Contents:
    #: By their paths in the file, joined with dots. A lone tensor's is empty.
    values: dict[str, Any] = field(default_factory=dict)
    #: What `save_rank` recorded.
    metadata: dict[str, Any] = field(default_factory=dict)


def _as_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy and h5py store ml_dtypes' bfloat16 as two opaque bytes."""
    return array.view(BFLOAT16) if array.dtype == np.dtype("V2") else array


def _array_in(data: bytes) -> NDArray[Any]:
    stream = io.BytesIO(data)
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    shape, _, dtype = (
        np.lib.format.read_array_header_1_0(stream)
        if is_first_version
        else np.lib.format.read_array_header_2_0(stream)
    )
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which could run code; save plain arrays")
    claimed, held = math.prod(shape) * dtype.itemsize, len(data) - stream.tell()
    if claimed != held:
        raise InputError(
            f"its header says {dtype}{list(shape)}, which is {claimed} bytes, but {held} follow; "
            "copy it or save it again"
        )
    array = np.load(io.BytesIO(data), allow_pickle=False)
    # NumPy writes the byte order of opaque values, and then ignores it.
    if dtype == np.dtype("V2") and b"'>V2'" in data[: stream.tell()]:
        array = array.view(np.uint16).byteswap().view(dtype)
    return _as_bfloat16(array)


def _read_npy(path: Path) -> Contents:
    return Contents({"": _array_in(path.read_bytes())})


def _read_npz(path: Path) -> Contents:
    contents = Contents()
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with placed(repr(member)):
                _add(contents.values, member.removesuffix(".npy"), _array_in(archive.read(member)))
    return contents


def _read_safetensors(path: Path) -> Contents:
    dtypes: dict[str, Any] = {"BF16": BFLOAT16, "BOOL": np.bool_}
    dtypes |= {
        f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
    }
    dtypes |= {f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)}
    contents = Contents()
    for name, stored in safetensors.deserialize(path.read_bytes()):
        if stored["dtype"] in dtypes:
            array = np.frombuffer(stored["data"], dtypes[stored["dtype"]]).reshape(stored["shape"])
        else:
            # It is refused by this name if it is wanted, and it may not be.
            array = np.empty(0, [(stored["dtype"], "u1")])
        _add(contents.values, name, array)
    with safetensors.safe_open(path, framework="np") as file:
        recorded = (file.metadata() or {}).get(METADATA_KEY)
    if recorded:
        saved = json.loads(recorded)
        contents.metadata = {
            "algorithm": str(saved["algorithm"]),
            "world_size": int(saved["world_size"]),
            "parameters": dict(saved["parameters"]),
        }
    return contents


def _add(values: dict[str, Any], name: str, value: Any) -> None:
    name = name.replace("/", ".")
    if name in values:
        raise InputError(f"it has two values called {name!r}; rename one")
    values[name] = value


def _flatten(value: Any, path: tuple[str, ...], values: dict[str, Any]) -> None:
    """Lists that hold only numbers stay whole."""
    if len(path) > _MOST_DEPTH or len(values) > _MOST_VALUES:
        raise InputError("it is too deep or too long to be a rank's tensors; save a plain dict")
    if isinstance(value, Mapping):
        for key, item in value.items():
            _flatten(item, (*path, str(key)), values)
    elif isinstance(value, list | tuple) and not all(isinstance(x, int | float) for x in value):
        for index, item in enumerate(value):
            _flatten(item, (*path, str(index)), values)
    else:
        _add(values, ".".join(path), value)


def _require_checksums(path: Path) -> None:
    """torch.load checks none. They are all 0 where torch.save was told to skip them."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if any(member.CRC for member in archive.infolist()) and (damaged := archive.testzip()):
            raise ValueError(f"the checksum of {damaged} is wrong")


def _read_pt(path: Path) -> Contents:
    torch = import_torch(f"reading {path}")
    if torch.__version__ < (2, 6):
        raise ResourceError(
            f"reading {path} needs PyTorch 2.6 or newer, since {torch.__version__} can be made to "
            "run a file's code; upgrade it"
        )
    _require_checksums(path)
    try:
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        culprit = re.search(r"GLOBAL (\S+)", str(error))
        if not culprit:
            raise ValueError("PyTorch finds no plain tensors in it") from None
        raise InputError(
            f"loading it would run {culprit[1]!r}; save only tensors and numbers, in a plain dict"
        ) from None
    contents = Contents()
    _flatten(loaded, (), contents.values)
    return contents


def _read_dataset(dataset: Any) -> Any:
    import h5py

    if dataset.external or dataset.is_virtual:
        raise InputError("its values are in another file; store them in this one")
    if dataset.shape is None:
        return None
    held = dataset.id.get_storage_size()
    if dataset.chunks:
        held = dataset.id.get_num_chunks() * math.prod(dataset.chunks) * dataset.dtype.itemsize
    stored = dataset.id.get_type()
    claimed = math.prod(dataset.shape) * stored.get_size()
    if claimed > held + _MOST_UNSTORED_BYTES or (held and not dataset.chunks and held != claimed):
        raise InputError(
            f"its header says {list(dataset.shape)}, which is {claimed} bytes, but {held} were "
            "written; save it again"
        )
    if stored.get_class() == h5py.h5t.FLOAT and stored.get_fields() == (15, 7, 8, 0, 7):
        bits = np.empty(dataset.shape, ">u2" if stored.get_order() == h5py.h5t.ORDER_BE else "<u2")
        dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, bits, stored)
        return bits.astype(np.uint16).view(BFLOAT16)
    array = np.asarray(dataset[()])
    if dataset.attrs.get("dtype") in ("bfloat16", b"bfloat16"):
        return bits_as_bfloat16(array)
    return array.item() if array.dtype.kind in "OS" and array.ndim == 0 else _as_bfloat16(array)


def _read_h5(path: Path) -> Contents:
    import h5py

    contents = Contents()
    with h5py.File(path, "r") as file:
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        for name, link in links.items():
            if isinstance(link, h5py.ExternalLink):
                raise InputError(
                    f"{name!r} is a link to another file; store its values in this one"
                )
        for name in links:
            if isinstance(file[name], h5py.Dataset):
                with placed(repr(name)):
                    _add(contents.values, name, _read_dataset(file[name]))
        for name, value in file.attrs.items():
            plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            contents.values.setdefault(name, plain)
    return contents


def bits_as_bfloat16(value: Any) -> NDArray[Any]:
    if is_torch(value) and value.dtype == import_torch("").bfloat16:
        return to_numpy(value)
    array = value.numpy(force=True) if is_torch(value) else np.asarray(value)
    if array.dtype.itemsize != 2 or (array.dtype.kind not in "iuV"):
        raise InputError(
            f"its type is {array.dtype.name}, but bfloat16's bits need a 16-bit integer"
        )
    return (array if array.dtype.kind == "V" else array.astype(np.uint16)).view(BFLOAT16)


READERS: dict[str, Callable[[Path], Contents]] = {
    ".pt": _read_pt,
    ".pth": _read_pt,
    ".safetensors": _read_safetensors,
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".h5": _read_h5,
    ".hdf5": _read_h5,
}


def read_file(path: Path) -> Contents:
    suffix = path.suffix.lower()
    with placed(path):
        try:
            return READERS[suffix](path)
        except (Error, MemoryError):
            raise
        except PermissionError as error:
            raise InputError(f"{error.strerror}; make it readable") from None
        # Each library has many kinds of error for a damaged file, and no list of them.
        except Exception as error:
            reason = (str(error).splitlines() or [type(error).__name__])[0].split(". ")[0][:160]
            raise InputError(
                f"it is cut short, damaged or no {suffix} file ({reason}); copy it or save it again"
            ) from None
