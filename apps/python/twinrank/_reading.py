"""The checks that the readers of tensor files share."""

import stat
from pathlib import Path

from ._native import InputError, ResourceError, usable_memory_bytes


def readable_bytes(path: Path) -> int:
    """The file's size. A pipe or a device is refused, since reading one may never end."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError("the path is a folder, a pipe or a device; give a regular file")
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"{error.strerror}; check the path, and make the file readable") from None
    return status.st_size


def require_memory(what: object, size_bytes: int, remedy: str) -> None:
    """Linux lets an allocation that is too large succeed, and then kills the process."""
    memory_bytes = usable_memory_bytes()
    if size_bytes > memory_bytes:
        raise ResourceError(
            f"{what}: the tensors take {size_bytes:,} bytes, but this process may use "
            f"{memory_bytes:,}; {remedy}"
        )


def is_utf8(text: str) -> bool:
    """Python keeps bytes that are not UTF-8 as surrogates, which the C++ library cannot take."""
    return text.encode(errors="replace").decode() == text
