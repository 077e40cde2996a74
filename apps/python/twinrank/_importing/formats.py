"""Reads one tensor file with its format's own library.

The files may come from anywhere. No reader runs a file's code, follows a link to another file, or
trusts a header's sizes before checking them against the bytes that are there.
"""

import io
import itertools
import json
import math
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from .._dtypes import SAFETENSORS_DTYPES, dtype_name, needs_ml_dtypes, numpy_dtype, raw_bits_name
from .._native import Error, InputError, ResourceError
from .._reading import readable_bytes, require_memory
from .._saving import METADATA_KEY
from .._tensors import error_context, import_torch, is_torch, to_numpy

#: HDF5 reads parts of a dataset that were never written as zeros. This much of that is allowed.
_MAX_UNWRITTEN_BYTES = 64 << 20
#: These two limits also stop a .pt file whose containers refer to themselves, or to each other.
_MAX_NESTING = 16
_MAX_VALUES = 100_000

#: NumPy refuses a longer header than this, and so the rest of a file need not be read to check it.
_NPY_HEAD_BYTES = 16 << 10
#: A .npy file's header starts with its type, within this many bytes.
_NPY_DESCR_END = 32

_BFLOAT16 = numpy_dtype("bfloat16")
#: By sign position, exponent position, exponent bits, mantissa position, mantissa bits and bias.
_HDF5_FLOATS = {
    (15, 7, 8, 0, 7, 127): "bfloat16",
    (7, 3, 4, 0, 3, 7): "float8_e4m3fn",
    (7, 2, 5, 0, 2, 15): "float8_e5m2",
}


@dataclass
class Contents:
    """Everything that one file holds."""

    #: By key, with nested keys joined by dots. A file that is just one tensor has the key "".
    values: dict[str, Any] = field(default_factory=dict)
    #: The algorithm, world size and parameters, if `save_rank` wrote the file.
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class UnsupportedTensor:
    """Stands for a tensor in a number format that twinrank lacks.

    Reading the file does not fail, because the user may leave the tensor out with --ignore.
    """

    #: As the file spells it.
    dtype: str


def _restore_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy and h5py save ml_dtypes' bfloat16 as two opaque bytes, "V2".

    All other formats of ml_dtypes that are saved this way have one byte, and cannot be told apart.
    """
    return array.view(_BFLOAT16) if array.dtype == np.dtype("V2") else array


def _require_memory_for(path: Path, size_bytes: int) -> None:
    require_memory(path, size_bytes, "save fewer or smaller tensors, or use a larger machine")


def _require_few_values(count: int) -> None:
    if count > _MAX_VALUES:
        raise InputError(
            f"the file has more than {_MAX_VALUES} values; save a plain dict of this rank's tensors"
        )


def _check_npy_header(head: bytes, file_bytes: int) -> int:
    """Returns the header's length."""
    stream = io.BytesIO(head)
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    shape, _, dtype = (
        np.lib.format.read_array_header_1_0(stream)
        if is_first_version
        else np.lib.format.read_array_header_2_0(stream)
    )
    if dtype.hasobject:
        raise InputError("the array holds pickled objects, which could run code; save plain arrays")
    claimed_bytes, stored_bytes = math.prod(shape) * dtype.itemsize, file_bytes - stream.tell()
    if claimed_bytes != stored_bytes:
        raise InputError(
            f"the array's header says {dtype}{list(shape)}, which is {claimed_bytes} bytes, but "
            f"{stored_bytes} follow; copy or save the file again"
        )
    return stream.tell()


def _parse_npy(file: IO[bytes], file_bytes: int) -> NDArray[Any]:
    head = file.read(_NPY_HEAD_BYTES)
    # NumPy saves ml_dtypes' float8_e5m2 as "<f1", a type that it then cannot load.
    if is_e5m2 := b"{'descr': '<f1'" in head[:_NPY_DESCR_END]:
        head = head.replace(b"'<f1'", b"'|u1'", 1)
    header_bytes = _check_npy_header(head, file_bytes)
    array: NDArray[Any] = np.load(io.BytesIO(head + file.read(file_bytes)), allow_pickle=False)
    if is_e5m2:
        return array.view(numpy_dtype("float8_e5m2"))
    # "V2" is how bfloat16 is saved. NumPy records the byte order of such opaque values in the
    # header, but ignores it when loading.
    if array.dtype == np.dtype("V2") and b"'>V2'" in head[:header_bytes]:
        array = array.view(np.uint16).byteswap().view(array.dtype)
    return _restore_bfloat16(array)


def _read_npy(path: Path) -> Contents:
    with path.open("rb") as file:
        return Contents({"": _parse_npy(file, path.stat().st_size)})


def _members_of(archive: zipfile.ZipFile, path: Path) -> list[zipfile.ZipInfo]:
    """A small archive may unpack to a thousand times its size."""
    members = archive.infolist()
    _require_few_values(len(members))
    _require_memory_for(path, sum(member.file_size for member in members))
    return members


def _read_npz(path: Path) -> Contents:
    contents = Contents()
    with zipfile.ZipFile(path) as archive:
        for member in _members_of(archive, path):
            with error_context(repr(member.filename)), archive.open(member) as file:
                array = _parse_npy(file, member.file_size)
                _add(contents.values, member.filename.removesuffix(".npy"), array)
    return contents


def _read_safetensors(path: Path) -> Contents:
    contents = Contents()
    # Opening the file checks its header against its size, and reads no values.
    with safetensors.safe_open(path, framework="np") as file:
        _require_few_values(len(file.keys()))
        recorded = (file.metadata() or {}).get(METADATA_KEY)
    for name, stored in safetensors.deserialize(path.read_bytes()):
        if (dtype := SAFETENSORS_DTYPES.get(stored["dtype"])) is not None:
            array = np.frombuffer(stored["data"], dtype).reshape(stored["shape"])
            _add(contents.values, name, array)
        else:
            _add(contents.values, name, UnsupportedTensor(stored["dtype"]))
    if recorded:
        saved = json.loads(recorded)
        contents.metadata = {
            "algorithm": str(saved["algorithm"]),
            "world_size": int(saved["world_size"]),
            "parameters": dict(saved["parameters"]),
        }
    return contents


def _add(values: dict[str, Any], name: str, value: Any) -> None:
    """Adds one value. A path such as "outputs/y" becomes "outputs.y", as for a nested dict."""
    name = name.replace("/", ".")
    if name in values:
        raise InputError(f"the file has two values called {name!r}; rename one of them")
    values[name] = value


def _flatten(
    value: Any, keys: tuple[str, ...], values: dict[str, Any], visits: Iterator[int]
) -> None:
    """Adds the leaves of nested containers to `values`. A list of numbers is a leaf.

    `visits` counts the containers too, since empty ones lead to no leaf.
    """
    _require_few_values(next(visits))
    if len(keys) > _MAX_NESTING:
        raise InputError(
            f"the file nests more than {_MAX_NESTING} levels deep; save a plain dict of this "
            "rank's tensors"
        )
    if isinstance(value, Mapping):
        for key, item in value.items():
            _flatten(item, (*keys, str(key)), values, visits)
    elif isinstance(value, list | tuple) and not all(isinstance(x, int | float) for x in value):
        for index, item in enumerate(value):
            _flatten(item, (*keys, str(index)), values, visits)
    else:
        _add(values, ".".join(keys), value)


def _verify_checksums(path: Path) -> None:
    """A .pt file is a zip archive, whose CRCs torch.load does not check.

    The CRCs are all 0 if torch.save was told not to compute them.
    """
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if any(member.CRC for member in _members_of(archive, path)) and (
            damaged := archive.testzip()
        ):
            raise ValueError(f"the checksum of {damaged} is wrong")


def _read_pt(path: Path) -> Contents:
    torch = import_torch(f"reading {path}")
    if torch.__version__ < (2, 6):
        raise ResourceError(
            f"reading {path} needs PyTorch 2.6 or newer, since {torch.__version__} can be made to "
            "run a file's code; upgrade PyTorch"
        )
    _verify_checksums(path)
    try:
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        # PyTorch's message names the function or class that `weights_only` refused to load.
        forbidden = re.search(r"GLOBAL (\S+)", str(error))
        if not forbidden:
            raise ValueError("PyTorch finds no plain tensors in the file") from None
        raise InputError(
            f"loading the file would run {forbidden[1]!r}; save only tensors and numbers, in a "
            "plain dict"
        ) from None
    contents = Contents()
    _flatten(loaded, (), contents.values, itertools.count())
    return contents


def _require_stored_values(dataset: Any) -> None:
    """A few bytes of HDF5 header must not make the importer allocate terabytes."""
    if dataset.external or dataset.is_virtual:
        raise InputError("the dataset's values are in another file; store them in this file")
    if dataset.shape is None:
        return
    stored_bytes = dataset.id.get_storage_size()
    if dataset.chunks:
        # Chunks may be compressed, so count their size after decompression.
        chunk_bytes = math.prod(dataset.chunks) * dataset.dtype.itemsize
        stored_bytes = dataset.id.get_num_chunks() * chunk_bytes
    claimed_bytes = math.prod(dataset.shape) * dataset.id.get_type().get_size()
    is_contiguous = stored_bytes and not dataset.chunks
    if claimed_bytes > stored_bytes + _MAX_UNWRITTEN_BYTES or (
        is_contiguous and stored_bytes != claimed_bytes
    ):
        raise InputError(
            f"the dataset's header says {list(dataset.shape)}, which is {claimed_bytes} bytes, but "
            f"{stored_bytes} were written; save the file again"
        )


def _read_custom_float(dataset: Any) -> Any:
    """Reads a float type that NumPy lacks, which h5py would silently convert to a wider one."""
    import h5py

    stored = dataset.id.get_type()
    fields = stored.get_fields()
    name = _HDF5_FLOATS.get((*fields, stored.get_ebias()))
    if name is None:
        return UnsupportedTensor(f"float{8 * stored.get_size()}_e{fields[2]}m{fields[4]}")
    byte_order = ">" if stored.get_order() == h5py.h5t.ORDER_BE else "<"
    bits = np.empty(dataset.shape, f"{byte_order}u{stored.get_size()}")
    dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, bits, stored)
    return view_raw_bits(bits, name)


def _read_dataset(dataset: Any) -> Any:
    import h5py

    if dataset.shape is None:
        return None
    stored = dataset.id.get_type()
    if stored.get_class() == h5py.h5t.FLOAT and stored.get_size() != dataset.dtype.itemsize:
        return _read_custom_float(dataset)
    array = np.asarray(dataset[()])
    # As in a fixture, the attribute `dtype` names the format of raw bits.
    label = dataset.attrs.get("dtype")
    label = label.decode(errors="replace") if isinstance(label, bytes) else label
    # `str(tensor.dtype)` gives this prefix. On wider values it may only say what they once were.
    if isinstance(label, str) and array.itemsize == 1:
        label = label.removeprefix("torch.")
    if isinstance(label, str) and needs_ml_dtypes(label):
        return view_raw_bits(array, label)
    # Bytes that are labelled as another format are the raw bits of a type that twinrank lacks.
    if isinstance(label, str) and array.dtype == np.uint8 and "uint8" not in label:
        return UnsupportedTensor(label)
    is_one_string = array.dtype.kind in "OS" and array.ndim == 0
    return array.item() if is_one_string else _restore_bfloat16(array)


def _read_h5(path: Path) -> Contents:
    import h5py

    contents = Contents()
    with h5py.File(path, "r") as file:
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        _require_few_values(len(links))
        # Check every link before opening any, since a soft link can lead through an external one.
        for name, link in links.items():
            if isinstance(link, h5py.ExternalLink):
                raise InputError(
                    f"{name!r} is a link to another file; store the values in this file"
                )
        datasets = {name: item for name in links if isinstance(item := file[name], h5py.Dataset)}
        for name, dataset in datasets.items():
            with error_context(repr(name)):
                _require_stored_values(dataset)
        _require_memory_for(path, sum(dataset.nbytes for dataset in datasets.values()))
        for name, dataset in datasets.items():
            with error_context(repr(name)):
                _add(contents.values, name, _read_dataset(dataset))
        for name, value in file.attrs.items():
            plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            contents.values.setdefault(name, plain)
    return contents


def view_raw_bits(value: Any, name: str) -> NDArray[Any]:
    """Reinterprets integers, or opaque bytes, as the number format `name` of the same width."""
    if not is_torch(value):
        value = np.asarray(value)
    # For bfloat16, `signed` is "int16", and the bits may come as int16, uint16 or void16.
    actual, dtype, signed = dtype_name(value), numpy_dtype(name), raw_bits_name(name)
    if actual == name:
        return to_numpy(value)
    if actual not in (signed, f"u{signed}", f"void{8 * dtype.itemsize}"):
        raise InputError(
            f"the tensor's dtype is {actual}, but the raw bits of {name} must be {signed} or "
            f"u{signed}"
        )
    array: NDArray[Any] = value.numpy(force=True) if is_torch(value) else value
    # astype() puts integers in this machine's byte order.
    return (array if array.dtype.kind == "V" else array.astype(f"u{signed}")).view(dtype)


#: By file suffix.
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
    with error_context(path):
        _require_memory_for(path, readable_bytes(path))
        try:
            return READERS[suffix](path)
        except (Error, MemoryError):
            raise
        # Each library raises many exception types for a damaged file, and documents none of them.
        except Exception as error:
            # Keep the message's first sentence, cut to a length that suits a one-line error.
            reason = (str(error).splitlines() or [type(error).__name__])[0].split(". ")[0][:160]
            raise InputError(
                f"the file is cut short, damaged or not a {suffix} file ({reason}); copy or save "
                "it again"
            ) from None
