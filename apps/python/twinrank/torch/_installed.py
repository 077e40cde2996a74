"""Tells the user's own files from installed packages."""

import functools
import site
import sysconfig

_FOLDERS = tuple(
    f"{folder}/"
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)


@functools.cache
def is_installed(place: str) -> bool:
    return place.startswith(_FOLDERS) or "-packages/" in place
