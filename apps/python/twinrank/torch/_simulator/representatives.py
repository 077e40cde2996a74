"""A run without values: only the ranks that differ run, and their trace stands for the world's.

The *leaders* run first, and together: rank 0, the other pipeline stages, and any rank whose values
those need. The roster then runs a few *followers*, to check that a leader can stand for them.
"""

import os
from collections.abc import Iterable, Sequence

from ... import _native
from ..._native import Fault, ResourceError
from .endpoint import explained
from .hollow_calls import HollowEndpoint, Leaders
from .mesh import Axis, Mesh, count_of, ranks_along
from .recording import Recording
from .roster import Roster
from .scheduler import Ranks, Replies, Scheduler, Stops

#: Leaders all run at once, so their number is limited by memory.
_MOST_LEADERS = 64
#: Of the ranks that the script singles out, only so many are run.
_MOST_SINGLED_OUT = 8
#: Matching every rank's calls takes a few seconds for a world of this size.
_MOST_MATCHED_RANKS = 1024


class Representatives(Scheduler):
    endpoints: dict[int, HollowEndpoint]

    def __init__(
        self,
        world: int,
        recording: Recording,
        cluster: _native.Cluster,
        requested: Sequence[int],
        singled_out: Sequence[int],
    ) -> None:
        """`requested` are the ranks of `--ranks`. If that is every rank, they all run together.

        `singled_out` are those that the script names, as in `if rank == 517`. Two ranks' work is
        compared by its price on the `cluster`.
        """
        super().__init__(world)
        self.endpoints = {}
        self._singled_out = [rank for rank in singled_out if 0 < rank < world][:_MOST_SINGLED_OUT]
        self._recording, self._cluster, self._requested = recording, cluster, requested
        self._mesh, self._leaders = Mesh(world), Leaders()
        self._leaders.on_group = self._mesh.add_group
        self._leaders.on_message, self._leaders.on_root = self._follow_message, self._add_leader
        #: The pairs of ranks that pass messages, as a pipeline's neighbours do.
        self._pairs: set[tuple[int, int]] = set()
        self._starting: list[int] = []

    def run(self, ranks: Ranks) -> None:
        pipeline = self._run_leaders(ranks)
        roster = Roster(
            self.world,
            self._mesh,
            pipeline,
            lambda followers: self._run_followers(ranks, pipeline, followers),
            lambda rank, other: self._recording.native.compare(rank, other, self._cluster),
        )
        roster.check([*self._singled_out, *self._leaders.ranks], self._requested)
        self._finish(roster)

    def _run_leaders(self, ranks: Ranks) -> list[Axis]:
        """Returns the axes along which every rank has run."""
        runs_every_rank = len(self._requested) == self.world
        if runs_every_rank:
            for rank in self._requested:
                self._start(rank, None)
        self._add_leader(0)
        self._run_rounds(ranks, self._take_starting())
        pipeline = self._pipeline_axes()
        for rank in ranks_along(pipeline):
            self._add_leader(rank)
        self._run_rounds(ranks, self._take_starting())
        return self._mesh.axes() if runs_every_rank else pipeline

    def _next_replies(self, stops: Stops) -> Replies:
        return self._finished_waits(sorted(self._waits)) | dict.fromkeys(self._take_starting())

    def _start(self, rank: int, leader: HollowEndpoint | None) -> None:
        recording = self._recording.add_rank(rank)
        self.endpoints[rank] = HollowEndpoint(rank, self._audit, recording, self._leaders, leader)
        self._starting.append(rank)
        if leader is None:
            self._leaders.ranks.append(rank)

    def _take_starting(self) -> list[int]:
        starting, self._starting = self._starting, []
        return sorted(starting)

    def _add_leader(self, rank: int) -> None:
        if rank in self.endpoints:
            return
        if len(self._leaders.ranks) >= _MOST_LEADERS:
            raise ResourceError(
                f"more than {_MOST_LEADERS} ranks pass each other messages or integers, so no few "
                "can stand for the rest; put a ring's send and receive in one batch_isend_irecv, "
                "or run a smaller world with --ranks all"
            )
        self._start(rank, None)

    def _follow_message(self, rank: int, peer: int) -> None:
        """A rank that a leader sends to, or receives from, becomes a leader too."""
        if (rank, peer) in self._pairs:
            return
        self._pairs.add((rank, peer))
        self._mesh.add_cut(abs(peer - rank))
        self._add_leader(peer)
        # Starting every stage now saves waiting for each to find the next.
        axes = self._mesh.axes_between(self._pairs)
        for stage in ranks_along(axes) if count_of(axes) <= _MOST_LEADERS // 2 else ():
            self._add_leader(stage)

    def _pipeline_axes(self) -> list[Axis]:
        """The axes along which messages pass, or none if they have too many ranks to be stages."""
        linked = {rank for pair in self._pairs for rank in pair}
        if linked - {0}:
            # The pipeline's axis ends one stride after its last stage.
            self._mesh.add_cut(max(linked) + min(linked - {0}))
        axes = self._mesh.axes_between(self._pairs)
        return axes if count_of(axes) <= _MOST_LEADERS else []

    def _run_followers(self, ranks: Ranks, pipeline: Sequence[Axis], wanted: Iterable[int]) -> None:
        """Followers do not wait for each other, so one for each core runs, to save memory."""
        new = [rank for rank in dict.fromkeys(wanted) if rank not in self.endpoints]
        cores = len(os.sched_getaffinity(0))
        for first in range(0, len(new), cores):
            for rank in new[first : first + cores]:
                leader = sum(axis.index_of(rank) * axis.stride for axis in pipeline)
                self._start(rank, self.endpoints[leader])
            self._run_rounds(ranks, self._take_starting())

    def _finish(self, roster: Roster) -> None:
        assumptions = roster.assumptions()
        self._recording.assumptions += assumptions
        self._recording.warnings += roster.warnings
        self.trace = self._recording.finish(list(map(roster.representative_of, range(self.world))))
        try:
            # A replay is quicker for a large world, since it folds ranks that are alike. It too
            # diagnoses the trace if it gets stuck.
            if self._waits or roster.exceptions or self.world <= _MOST_MATCHED_RANKS:
                self.trace.diagnose()
            else:
                _native.estimate(self.trace, self._cluster, False)
        except Fault as fault:
            assumed = [f"This assumes that {assumptions[0]}."] if assumptions else []
            notes = [*assumed, *self._notes_on_waits()]
            raise explained(fault, list(self.endpoints.values()), notes) from None
        if self._waits:
            raise ResourceError(
                f"rank {min(self._waits)} waits for a value that the ranks which ran cannot give "
                "it; run every rank, with --ranks all"
            )
