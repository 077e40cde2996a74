"""Turns the records that ranks send into a trace."""

import pickle
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ... import _native
from .messages import Native

_MOST_NOTES = 12


def _built(value: Any) -> Any:
    if isinstance(value, Native):
        return getattr(_native, value.kind)(*map(_built, value.arguments))
    return [_built(item) for item in value] if isinstance(value, tuple) else value


def _first_few(texts: Sequence[str]) -> list[str]:
    more = len(texts) - _MOST_NOTES
    return [*texts[:_MOST_NOTES], *([f"and {more} more such"] if more > 0 else [])]


class RankRecording:
    """Each record is a method's name and its arguments. `_tracing/steps.py` writes them."""

    def __init__(self, recorder: _native.ScriptRecorder, rank: int) -> None:
        self._recorder, self._rank = recorder, rank
        self._builder = builder = recorder.builder(rank)
        self.free = builder.free
        #: For each entry that the rank has defined, its index in the trace's table of that kind.
        self._indices: list[int] = []
        self.notes: dict[tuple[str, str], None] = {}
        self.uses_gpu = self.has_expandable_segments = False
        self.unfused_operators = 0

    def add_records(self, pickled: bytes) -> None:
        for method, *arguments in pickle.loads(pickled):
            getattr(self, method)(*arguments)

    def define(self, table: str, *value: Any) -> None:
        self._indices.append(getattr(self._recorder, table)(*map(_built, value)))

    def add_group(self, name: str, shared_name: str, members: Sequence[int], stream: int) -> None:
        self._recorder.add_group(self._rank, name, shared_name, members, stream)

    def add_kernel(self, site: int, waits: Any, stream: int, kernel: int, is_again: bool) -> None:
        indices = self._indices
        self._builder.add_kernel(indices[site], waits, stream, indices[kernel], is_again)

    def add_wait(self, site: int, waits: Any, stream: int, kind: _native.WaitKind) -> None:
        self._builder.add_wait(self._indices[site], waits, stream, kind)

    def add_collective(self, site: int, waits: Any, group: int, kind: str, *rest: Any) -> None:
        type_index = self._indices[rest[0]]
        self._builder.add_collective(self._indices[site], waits, group, kind, type_index, *rest[1:])

    def add_exchange(self, site: int, waits: Any, group: int, relative: bool, *lists: Any) -> None:
        sends, receives = ([(peer, self._indices[kind]) for peer, kind in each] for each in lists)
        self._builder.add_exchange(self._indices[site], waits, group, relative, sends, receives)

    def add_allocation_step(self, site: int) -> None:
        self._builder.add_allocation_step(self._indices[site])

    def allocate(self, number: int, dtype: str, elements: int, *use: Any) -> None:
        self._builder.allocate(dtype, elements)
        self.set_use(number, *use)

    def set_use(self, number: int, kind: str, module: int | None, stream: int) -> None:
        self._builder.set_use(
            number, kind, None if module is None else self._indices[module], stream
        )

    def use_gpu(self) -> None:
        self.uses_gpu = True
        self.notes = {note: None for note in self.notes if note[0] in ("warning", "assumption")}
        self._builder.forget_kernels_and_memory()

    def note(self, kind: str, text: str) -> None:
        self.notes[kind, text] = None

    def finish(self, unfused_operators: int, has_expandable_segments: bool) -> None:
        self.unfused_operators = unfused_operators
        self.has_expandable_segments = has_expandable_segments


class Recording:
    def __init__(self, world: int, name: str, tokens_per_step: int) -> None:
        self.native = _native.ScriptRecorder(world)
        self._name, self._tokens_per_step = name, tokens_per_step
        self._ranks: dict[int, RankRecording] = {}
        #: Of a run without values. The ranks' own are added to them.
        self.assumptions: list[str] = []
        self.warnings: list[str] = []

    def add_rank(self, rank: int) -> RankRecording:
        self._ranks[rank] = RankRecording(self.native, rank)
        return self._ranks[rank]

    def finish(self, representatives: Sequence[int] | None) -> _native.Trace:
        """Without representatives, no program is shared, and groups keep torch's names."""
        ranks = [self._ranks[rank] for rank in sorted(self._ranks)]
        notes: dict[str, list[str]] = defaultdict(list)
        for kind, text in dict.fromkeys(note for rank in ranks for note in rank.notes):
            notes[kind].append(text)
        self.assumptions += _first_few(notes.pop("assumption", []))
        self.warnings += _first_few(notes.pop("warning", []))
        self.warnings += [
            f"these operators were priced {manner}: {', '.join(_first_few(names))}"
            for manner, names in notes.items()
        ]
        script = None
        if any(rank.uses_gpu for rank in ranks):
            is_expandable = ranks[0].has_expandable_segments
            script = _native.GpuScript(is_expandable, self._tokens_per_step, self.assumptions)
        else:
            self._warn_without_gpu(max(rank.unfused_operators for rank in ranks))
        return self.native.finish(representatives, self._name, self.warnings, script)

    def _warn_without_gpu(self, unfused_operators: int) -> None:
        if unfused_operators:
            self.warnings.insert(
                0,
                f"twinrank priced unfused code: each of up to {unfused_operators:,} operations a "
                "rank is a kernel of its own. Mark what production fuses with "
                "twinrank.torch.fused()",
            )
        # Such a trace has no other place for them.
        self.warnings += [f"assumed: {text}" for text in self.assumptions]
