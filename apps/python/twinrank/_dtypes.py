"""Number formats in Python. The names come from the library's one table, in core/dtype.h."""

from typing import Any

import ml_dtypes
import numpy as np

from . import _native
from ._native import InputError

#: The formats that fixtures and algorithms take. PyTorch, NumPy and ml_dtypes use the same names.
SUPPORTED: tuple[str, ...] = tuple(_native.fixture_dtypes())


def unsupported_dtype(name: str) -> InputError:
    return InputError(f"the tensor's dtype is {name}; convert it to one of {', '.join(SUPPORTED)}")


def require_supported(name: str) -> None:
    if name not in SUPPORTED:
        raise unsupported_dtype(name)


def needs_ml_dtypes(name: str) -> bool:
    """Whether NumPy has this supported format only through ml_dtypes, as it has bfloat16.

    torch and h5py cannot exchange such arrays with NumPy, so the values travel as raw bits.
    """
    return name in SUPPORTED and hasattr(ml_dtypes, name)


def numpy_dtype(name: str) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name) if needs_ml_dtypes(name) else name)
    return dtype


def raw_bits_name(name: str) -> str:
    """The integer type that is as wide as the format: "int16" for bfloat16."""
    return f"int{8 * numpy_dtype(name).itemsize}"


def dtype_name(tensor: Any) -> str:
    """The format of a NumPy array or a torch tensor, such as "bfloat16"."""
    dtype = tensor.dtype
    return str(dtype.name) if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


#: By safetensors' names. The types that algorithms do not take can still hold parameters.
SAFETENSORS_DTYPES: dict[str, Any] = {
    "BF16": numpy_dtype("bfloat16"),
    "F8_E4M3": numpy_dtype("float8_e4m3fn"),
    "F8_E5M2": numpy_dtype("float8_e5m2"),
    "BOOL": np.bool_,
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
}
