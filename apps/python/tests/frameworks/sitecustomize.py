"""megatron-core asks for Python 3.12, and this is all that it needs of it."""

import typing
import warnings

import typing_extensions


def warn(message, category=None, stacklevel=1, source=None, *, skip_file_prefixes=()):
    _warn(message, category, stacklevel + 1, source)


_warn, warnings.warn = warnings.warn, warn
typing.override = typing_extensions.override
