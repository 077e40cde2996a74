"""Finds the files under the paths given, and reads each one's rank and role from its path."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._native import InputError
from .formats import READERS

_OF_WORLD = r"(?:[-_. ]?of[-_. ]?(\d+))?"
_NAMED_RANK = re.compile(r"rank[-_.= ]?(\d+)" + _OF_WORLD, re.IGNORECASE | re.ASCII)
_ANY_NUMBER = re.compile(r"(\d+)" + _OF_WORLD, re.IGNORECASE | re.ASCII)
_ROLE = re.compile(r"(?<![a-z])(?<!grad_)(input|output)s?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    path: Path
    #: Its path from the folder that has all that the user named, without the suffix.
    label: str
    #: "input" or "output", if a flag or the path says.
    role: str | None = None
    #: None where every rank has it.
    rank: int | None = None
    #: From a name such as rank_3_of_8.
    world_size: int | None = None

    @property
    def identity(self) -> Path:
        """Links to one file are different sources."""
        return self.path.parent.resolve() / self.path.name

    @property
    def lone_name(self) -> str:
        """What a tensor that the file does not name is called: q, in q_rank3.npy."""
        return _ROLE.sub("", self.label.rpartition("/")[2]).strip("-_. ")


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}; make it readable")

    seen: set[str] = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        is_new = os.path.realpath(parent) not in seen
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if is_new and name[0] != ".")


def _role_in(label: str, role: str | None) -> str | None:
    words = _ROLE.findall(label)
    return role or (words[-1].lower() if words else None)


def _absolute(path: Path) -> Path:
    """Links are not followed, since their own names are what give the ranks."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def find_sources(paths: Sequence[Path], role: str | None = None) -> list[Source]:
    formats = ", ".join(READERS)
    sources = []
    # A shell's pattern leaves no other sign of the folder that the user had in mind.
    folders = [_absolute(path if path.is_dir() else path.parent) for path in paths]
    common = Path(os.path.commonpath(folders)) if folders else Path()
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder; check the path")
        files = _walk(path) if path.is_dir() else [path]
        readable = [file for file in files if file.suffix.lower() in READERS]
        if not readable:
            raise InputError(f"{path}: it has no tensors that can be read; use one of {formats}")
        for file in readable:
            inner = _absolute(file).relative_to(common).with_suffix("").as_posix()
            # A folder of everything is often called outputs/.
            sources.append(Source(file, f"{common.name}/{inner}", _role_in(inner, role)))
    return sources


def _ranked(source: Source, match: re.Match[str]) -> Source:
    label = source.label[: match.start()] + source.label[match.end() :]
    world_size = int(match[2]) if match[2] else None
    return replace(source, label=label, rank=int(match[1]), world_size=world_size)


def _by_varying_number(sources: list[Source], pattern: re.Pattern[str]) -> list[Source]:
    """Of several numbers in a path, the rank is the one that changes from file to file."""
    found = [(source, list(pattern.finditer(source.label))) for source in sources]
    found = [(source, matches) for source, matches in found if matches]
    if not found:
        return []
    places = range(min(len(matches) for _, matches in found))
    varying = [i for i in places if len({int(matches[i][1]) for _, matches in found}) > 1]
    columns = {tuple(int(matches[i][1]) for _, matches in found) for i in varying}
    if len(columns) > 1:
        raise InputError(
            f"{found[-1][0].path}: more than one number in the paths could be the rank; "
            "name one file or folder for each rank, as rank_0, rank_1 and so on"
        )
    return [_ranked(source, matches[varying[0] if varying else -1]) for source, matches in found]


def with_ranks(sources: list[Source]) -> list[Source]:
    """Leaves out the files whose path gives no rank, where others' do."""
    ranked = _by_varying_number(sources, _NAMED_RANK)
    labels = {(source.rank, source.label) for source in ranked}
    # In lora_rank16/gpu0.pt and lora_rank16/gpu1.pt, the word misleads.
    is_constant = len({rank for rank, _ in labels}) == 1 and ranked[0].rank != 0
    if not ranked or (is_constant and len(labels) > 1):
        ranked = _by_varying_number(sources, _ANY_NUMBER)
    if not ranked and sources:
        raise InputError(
            f"{sources[0].path}: its path does not say which rank it is; call it rank_0, or put it "
            "in a folder of that name"
        )
    return ranked


def path_for_rank(path: Path, its_rank: int, rank: int) -> str:
    """What another rank's file would be called."""
    text = str(path)
    numbers = [match for match in re.finditer(r"\d+", text) if int(match[0]) == its_rank]
    if not numbers:
        return text
    last = numbers[-1]
    digits = str(rank).zfill(len(last[0]) if last[0][0] == "0" else 1)
    return text[: last.start()] + digits + text[last.end() :]


def require_every_rank(sources: list[Source], world_size: int) -> None:
    paths = {source.rank: source.path for source in reversed(sources) if source.rank is not None}
    if min(paths) == 1 and max(paths) == world_size == len(paths):
        raise InputError(f"{paths[1]}: the files' ranks count from 1; number them from 0")
    if max(paths) >= world_size:
        raise InputError(
            f"{paths[max(paths)]}: its path says rank {max(paths)}, but the world has "
            f"{world_size} ranks; remove it, if an earlier run left it"
        )
    missing = next((rank for rank in range(world_size) if rank not in paths), None)
    if missing is None:
        return
    near = min(paths, key=lambda rank: abs(rank - missing))
    wanted = path_for_rank(paths[near], near, missing)
    count = world_size - len(paths)
    others = f", as are {count - 1} more" if count > 1 else ""
    raise InputError(
        f"{wanted}: rank {missing} of {world_size} is missing{others}, taking {paths[near]} for "
        f"rank {near}; add it, counting from 0"
    )
