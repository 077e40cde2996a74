"""Finds the tensor files under the given paths, and infers each file's rank and role from its path.

A file's *role* is "input" or "output". For example, dump/outputs/rank_3_of_8.pt holds outputs of
rank 3 in a world of 8.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._native import InputError
from .formats import READERS

#: An optional "_of_8" after a rank.
_OF_WORLD = r"(?:[-_. ]?of[-_. ]?(\d+))?"
#: "rank3", "rank_3" or "rank=3".
_NAMED_RANK = re.compile(r"rank[-_.= ]?(\d+)" + _OF_WORLD, re.IGNORECASE | re.ASCII)
_ANY_NUMBER = re.compile(r"(\d+)" + _OF_WORLD, re.IGNORECASE | re.ASCII)
#: "input" or "outputs" as a word of its own. "grad_output" is a tensor's name, not a role.
_ROLE = re.compile(r"(?<![a-z])(?<!grad_)(input|output)s?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """One file to import."""

    path: Path
    #: The part of the path that is searched for a rank: from the common parent folder of the
    #: user's paths, without the suffix. Once the rank is found, it is cut out of the label.
    label: str
    #: "input" or "output", if a flag or the path says.
    role: str | None = None
    #: None until the rank is found, and for a file that all ranks share.
    rank: int | None = None
    #: From a name such as rank_3_of_8.
    world_size: int | None = None

    @property
    def identity(self) -> Path:
        """Identifies a file that is named twice. Two symlinks to one file are two sources."""
        return self.path.parent.resolve() / self.path.name

    @property
    def unnamed_tensor_name(self) -> str:
        """The name for a file that holds one unnamed tensor: "q" for q_rank3.npy."""
        return _ROLE.sub("", self.label.rpartition("/")[2]).strip("-_. ")


def _walk(folder: Path) -> Iterator[Path]:
    """Every file below `folder` that is not hidden. Symlinks are followed, but not in circles."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}; make the folder readable")

    seen: set[str] = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        is_new = os.path.realpath(parent) not in seen
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if is_new and name[0] != ".")


def _role_in(label: str, role: str | None) -> str | None:
    """A role from a flag wins. Otherwise the last role that the path mentions counts."""
    words = _ROLE.findall(label)
    return role or (words[-1].lower() if words else None)


def _absolute(path: Path) -> Path:
    """Unlike `resolve`, this keeps symlinks, because a link's own name gives its rank."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def find_sources(paths: Sequence[Path], role: str | None = None) -> list[Source]:
    """The readable files that `paths` name or contain, without ranks yet."""
    formats = ", ".join(READERS)
    sources = []
    # The shell expands dump/* into many paths, and their common parent recovers dump/.
    folders = [_absolute(path if path.is_dir() else path.parent) for path in paths]
    common = Path(os.path.commonpath(folders)) if folders else Path()
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder; check the path")
        files = _walk(path) if path.is_dir() else [path]
        readable = [file for file in files if file.suffix.lower() in READERS]
        if not readable:
            raise InputError(f"{path}: found no tensor file; use one of the suffixes {formats}")
        for file in readable:
            inner = _absolute(file).relative_to(common).with_suffix("").as_posix()
            # The common parent's name may give a rank but not a role, since a folder with both
            # inputs and outputs is often called outputs/.
            sources.append(Source(file, f"{common.name}/{inner}", _role_in(inner, role)))
    return sources


def _with_rank(source: Source, match: re.Match[str]) -> Source:
    """`match` has the rank in group 1, and in group 2 the world size, if the path gives one."""
    label = source.label[: match.start()] + source.label[match.end() :]
    world_size = int(match[2]) if match[2] else None
    return replace(source, label=label, rank=int(match[1]), world_size=world_size)


def _assign_ranks(sources: list[Source], pattern: re.Pattern[str]) -> list[Source]:
    """Assigns ranks from the numbers that `pattern` matches, and drops files without a match.

    If paths have several numbers, as in step100/gpu3.pt, the rank is the number that differs
    between files. If no number differs, the rank is the last number.
    """
    found = [(source, list(pattern.finditer(source.label))) for source in sources]
    found = [(source, matches) for source, matches in found if matches]
    if not found:
        return []
    # A position is an index among the numbers of a path: in step100/gpu3.pt, 100 is at position 0.
    positions = range(min(len(matches) for _, matches in found))
    varying = [i for i in positions if len({int(matches[i][1]) for _, matches in found}) > 1]
    # Several numbers may vary if they always agree, as in rank3/x_rank3.npy.
    columns = {tuple(int(matches[i][1]) for _, matches in found) for i in varying}
    if len(columns) > 1:
        raise InputError(
            f"{found[-1][0].path}: more than one number in the paths could be the rank; "
            "name one file or folder for each rank, as rank_0, rank_1 and so on"
        )
    return [_with_rank(source, matches[varying[0] if varying else -1]) for source, matches in found]


def with_ranks(sources: list[Source]) -> list[Source]:
    """The sources whose paths give a rank. A number after "rank" wins over any other number."""
    ranked = _assign_ranks(sources, _NAMED_RANK)
    labels = {(source.rank, source.label) for source in ranked}
    # In lora_rank16/gpu0.pt and lora_rank16/gpu1.pt, the number after "rank" is not the rank.
    is_constant = len({rank for rank, _ in labels}) == 1 and ranked[0].rank != 0
    if not ranked or (is_constant and len(labels) > 1):
        ranked = _assign_ranks(sources, _ANY_NUMBER)
    if not ranked and sources:
        raise InputError(
            f"{sources[0].path}: the path does not contain a rank; name the file or its folder "
            "rank_0"
        )
    return ranked


def path_for_rank(path: Path, path_rank: int, rank: int) -> str:
    """Guesses the path of `rank`'s file from `path`, which belongs to `path_rank`."""
    text = str(path)
    numbers = [match for match in re.finditer(r"\d+", text) if int(match[0]) == path_rank]
    if not numbers:
        return text
    last = numbers[-1]
    # Keep any zero padding, as in rank_03.
    digits = str(rank).zfill(len(last[0]) if last[0][0] == "0" else 1)
    return text[: last.start()] + digits + text[last.end() :]


def require_every_rank(sources: list[Source], world_size: int) -> None:
    """Raises InputError unless the files' ranks are exactly 0 to `world_size` - 1."""
    # Reversing the sources keeps each rank's first file.
    paths = {source.rank: source.path for source in reversed(sources) if source.rank is not None}
    if min(paths) == 1 and max(paths) == world_size == len(paths):
        raise InputError(f"{paths[1]}: the files' ranks count from 1; number them from 0")
    if max(paths) >= world_size:
        raise InputError(
            f"{paths[max(paths)]}: the path says rank {max(paths)}, but the world has "
            f"{world_size} ranks; remove the file if an earlier run left it"
        )
    missing = next((rank for rank in range(world_size) if rank not in paths), None)
    if missing is None:
        return
    near = min(paths, key=lambda rank: abs(rank - missing))
    wanted = path_for_rank(paths[near], near, missing)
    count = world_size - len(paths)
    others = f", as are {count - 1} more" if count > 1 else ""
    raise InputError(
        f"{wanted}: rank {missing} of {world_size} is missing{others}, given that {paths[near]} "
        f"is rank {near}; add the file, and number ranks from 0"
    )
