"""One rank's dealings with the simulator: posting calls, and waiting for them."""

import itertools
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

from ._buffers import Buffer
from ._comparing.shadows import Shadows, has_shadow
from ._hazards import Hazards
from ._job import Job
from ._patching import unsupported
from ._private import insert_below_other_modes, remove_lowest_mode, without_function_modes
from ._simulator.messages import Link, Results, Site, StandIn, Stopped, Wait
from ._sites import find_site, lines_of_direct_call
from ._streams import Clock, Mark, Streams, merge
from ._tracing.recorder import Recorder
from ._tracing.steps import GroupNames
from ._watcher import Watcher


class Channel:
    """A group's stream. Its calls end in order, so a wait for one is a wait for those before it."""

    def __init__(self, number: int) -> None:
        self.number = number
        #: Counts of its calls. One that has been delivered may not have been waited for.
        self.posted = self.awaited = 0
        #: For each call that has not been delivered, where its results go, and whether the
        #: simulator must have finished it by then.
        self.destinations: deque[tuple[Sequence[Buffer], bool]] = deque()
        #: Whether it has had a call under NCCL's rules.
        self.is_on_gpu = False
        #: Whether ranks meet on it only to make groups, of which a large world has thousands.
        self.is_for_set_up = False
        #: What its last call comes after, and that call.
        self.clock: Clock = {}

    @property
    def delivered(self) -> int:
        return self.posted - len(self.destinations)


class Rank:
    def __init__(self, job: Job, index: int, link: Link, streams: Streams) -> None:
        self.index, self.world_size, self.link, self.streams = index, job.world, link, streams
        self.has_values = job.hollow is None
        self.recorder = Recorder(index, link, streams) if job.is_traced else None
        self.hazards = Hazards(index, streams, link.fail)
        self.watcher = Watcher(self.hazards, self.recorder)
        self.shadows: Shadows | None = None
        if job.capturing is not None and job.capturing.is_reference:
            self.shadows = Shadows(job.capturing.flips_ties)
        #: Of the call that the rank is making.
        self.site = Site("", "", 0)
        self.calls_posted = 0
        #: Whatever it raises from then on is a consequence.
        self.was_stopped = False
        #: What must be done once every call has finished, such as completing a future.
        self.after_synchronize: dict[Any, Callable[[], object]] = {}
        self._process, self._thread = os.getpid(), threading.get_ident()
        self._channels: list[Channel] = []
        self._shared_names: Counter[tuple[str, Sequence[int]]] = Counter()
        self._is_watching = self._has_ended = False

    def start_checking(self) -> None:
        """For when the rank has used NCCL or its GPU."""
        self.watcher.poisons_new_memory = self.has_values
        self.start_watching()

    def start_watching(self) -> None:
        """A program that is not traced, and uses neither, is spared the time that this costs."""
        if not self._is_watching and threading.get_ident() == self._thread:
            self._is_watching = True
            insert_below_other_modes(self.watcher)

    def begin_call(self, method: str) -> None:
        self._require_turn()
        self.site = find_site(method)

    def is_shadowed(self, buffer: Buffer) -> bool:
        """Whether a call on the buffer must be repeated on its float64 shadow."""
        return self.shadows is not None and has_shadow(buffer)

    def open_channel(self, names: GroupNames, members: Sequence[int]) -> Channel:
        number, members = len(self._channels), tuple(members)
        self.link.tell("open_channel", self.site, names.own, members)
        if self.recorder is not None:
            self.recorder.steps.open_channel(number, names, members)
        self._channels.append(Channel(number))
        return self._channels[-1]

    def names_for(self, name: str, description: str, members: Sequence[int]) -> GroupNames:
        """Groups with one description and the same members are told apart by a count."""
        if description == "default_pg":
            name = description = "world"
        description = "new_group" if description == "undefined" else description
        self._shared_names[description, tuple(members)] += 1
        count = self._shared_names[description, tuple(members)]
        return GroupNames(name, description if count == 1 else f"{description} {count}")

    def post(
        self, channel: Channel, call: Sequence[Any], results: Sequence[Buffer], note: str = ""
    ) -> None:
        """`call` is an operation's name, and its arguments as `Endpoint.post` takes them."""
        # Without values, ranks wait for each other only at barriers, and for small results.
        is_barrier = not results and call[0] == "all_reduce" and not channel.is_for_set_up
        is_needed = self.has_values or is_barrier or any(each.has_values for each in results)
        self.link.post(channel.number, self.site, note, is_needed, *call)
        if self.recorder is not None:
            self.recorder.record_communication(self.site, channel.number, call)
        channel.destinations.append((results, is_needed))
        channel.posted += 1
        self.calls_posted += 1

    def claim(self, channel: Channel, sources: Sequence[Buffer], results: Sequence[Buffer]) -> None:
        """Under NCCL's rules, the channel's next call has these buffers until it is waited for."""
        uses = [(tensor, False) for buffer in sources for tensor in buffer.tensors]
        uses += [(tensor, True) for buffer in results for tensor in buffer.tensors]
        # Torch's and frameworks' own streams are partly ordered where no mode can see it.
        is_own = self.hazards.has_side_streams and not self.site.caller and lines_of_direct_call()
        for tensor, is_result in uses:
            if is_own:
                self.hazards.check_written(self.site, tensor)
            earlier = self.hazards.check_call(self.site, tensor, is_result, channel.number)
            if earlier > channel.delivered:
                self.wait(channel, earlier, is_timed=False)
        for tensor, is_result in uses:
            self.hazards.add(tensor, channel.number, channel.posted + 1, is_result, self.site)
        for buffer in results:
            buffer.pin_storage()
        channel.is_on_gpu = True
        channel.clock = {**channel.clock, channel.number: channel.posted + 1}
        merge(channel.clock, self.streams.current.clock)

    def wait(self, channel: Channel, calls: int, is_timed: bool, note: str = "") -> None:
        """Until the channel's first `calls` have been delivered. Other ranks run meanwhile."""
        self._require_turn()
        if self.recorder is not None and not (is_timed and channel.is_on_gpu):
            self.recorder.record_wait(channel.number, calls, is_timed)
        elif is_timed:
            merge(self.streams.current.awaited, {channel.number: calls})
        self._deliver(channel, Wait(channel.number, channel.delivered, calls, note=note))
        if is_timed:
            channel.awaited = max(channel.awaited, calls)

    def poll(self, channel: Channel, calls: int) -> bool:
        """Whether the calls can finish before this rank does anything more."""
        self._require_turn()
        return self._deliver(channel, Wait(channel.number, channel.delivered, calls, is_poll=True))

    def end_turn(self) -> None:
        """Without values a rank seldom waits, and the ranks that wait for it would idle a core."""
        if os.getpid() == self._process:
            self._block(Wait(0, 0, 0))

    def learn(self, knower: Clock, finished: Clock) -> None:
        """The host or a stream now comes after those calls."""
        merge(knower, finished)
        if self.hazards.is_any_in_flight:
            self.hazards.forget_finished()

    def release_received_sends(self) -> None:
        """After a barrier, a program may know that its sends have arrived without waiting."""
        for number in sorted(self.hazards.channels_only_read()):
            channel = self._channels[number]
            if self.poll(channel, channel.posted):
                self.learn(self.streams.host, {number: channel.posted})

    def synchronize(self) -> None:
        """As torch.cuda.synchronize does."""
        if (os.getpid(), threading.get_ident()) != (self._process, self._thread):
            return
        place = find_site("").place
        note = f"torch.cuda.synchronize at {place} waits for every call that its rank has posted."
        channels = [channel for channel in self._channels if channel.is_on_gpu]
        posted = {channel.number: channel.posted for channel in channels}
        self.streams.synchronize(Mark({}, self.streams.frontier() | posted))
        self._finish(channels, note)

    def finish_calls(self) -> None:
        """A GPU carries out even the calls that nobody waits for."""
        self._finish(list(self._channels), note="")
        if self.recorder is not None:
            self.recorder.finish()

    def end(self) -> None:
        if self._is_watching:
            remove_lowest_mode(self.watcher)
        self._has_ended = True
        self._channels.clear()

    def _finish(self, channels: Sequence[Channel], note: str) -> None:
        for channel in channels:
            if channel.awaited < channel.posted:
                self.wait(channel, channel.posted, is_timed=True, note=note)
            merge(self.streams.host, channel.clock)
        self.hazards.forget_finished()
        for action in list(self.after_synchronize.values()):
            action()

    def _deliver(self, channel: Channel, wait: Wait) -> bool:
        if channel.delivered >= wait.calls:
            return True
        awaited = list(itertools.islice(channel.destinations, wait.calls - channel.delivered))
        if any(is_needed for _, is_needed in awaited):
            if (results := self._block(wait)) is None:
                return False
        else:
            results = [[StandIn(None)] * len(destinations) for destinations, _ in awaited]
        with without_function_modes():
            for values in results:
                # A call that has no destination still has a result, such as a barrier's.
                for destination, value in zip(
                    channel.destinations.popleft()[0], values, strict=False
                ):
                    destination.write(value)
        return True

    def _block(self, wait: Wait) -> Results | None:
        if self.recorder is not None:
            self.recorder.steps.flush()
        try:
            return self.link.block(wait)
        except Stopped:
            self.was_stopped = True
            raise

    def _require_turn(self) -> None:
        if self._has_ended:
            unsupported("using a group after its run", "wait for calls before the rank returns")
        if os.getpid() != self._process:
            unsupported("communication from a child process", "make the call in the rank itself")
        if threading.get_ident() != self._thread:
            unsupported("communication from a second thread", "use async_op on the rank's own")
        if self.was_stopped:
            raise Stopped
        if self.recorder is not None:
            self.recorder.end_kernel()
