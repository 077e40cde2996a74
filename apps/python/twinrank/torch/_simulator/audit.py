"""Compares what ranks say about their calls, where the calls match and the program is still wrong.

The simulator matches types and counts, as NCCL does. Tags, strides, source lines, the lists given
to new_group and DDP's parameters are PyTorch's, so they are compared here.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from .messages import Message, Site

#: A channel's name and members.
GroupKey = tuple[str, tuple[int, ...]]


class _Said(NamedTuple):
    rank: int
    site: Site
    what: Any


def _ranks_text(members: Sequence[int]) -> str:
    return str(list(members)) if len(members) <= 16 else f"{str(list(members[:16]))[:-1]}, ...]"


def _layout_text(message: Message) -> str:
    if message.layout is None:
        return "a contiguous tensor"
    sizes, strides = message.layout
    return f"sizes {list(sizes)} with strides {list(strides)}"


class Audit:
    def __init__(self) -> None:
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self._warned: set[Any] = set()
        self._groups: dict[tuple[int, str], _Said] = {}
        #: For each channel, sender and receiver: the unpaired receives, and the unpaired sends.
        self._messages: dict[Any, tuple[deque[_Said], ...]] = defaultdict(
            lambda: (deque(), deque())
        )
        #: For the same: the pairs whose tags differ, by the receive's tag and by the send's.
        self._crossed_tags: dict[Any, tuple[set[int], ...]] = defaultdict(lambda: (set(), set()))
        self._gathering: dict[Any, list[_Said]] = defaultdict(list)
        #: For each line that reduces, the pairs of different lines that it has been called from.
        self._paired_callers: dict[str, set[tuple[str, str]]] = defaultdict(set)

    def compare_group(
        self, rank: int, site: Site, name: tuple[int, str], members: tuple[int, ...]
    ) -> None:
        """`name` is how many default groups the rank has had, and torch's name for the group."""
        first = self._groups.setdefault(name, _Said(rank, site, members))
        if first.what != members:
            self.faults.append(
                f"ranks give different lists to the same call of new_group (group {name[1]!r}):\n"
                f"  rank {first.rank}: {_ranks_text(first.what)}, in {first.site}\n"
                f"  rank {rank}: {_ranks_text(members)}, in {site}\n"
                "torch names a group by counting these calls, so the two groups share a name. "
                "Make every group on every rank, in one order, or pass "
                "use_local_synchronization=True."
            )

    def compare_message(
        self, rank: int, site: Site, group: GroupKey, is_send: bool, message: Message
    ) -> None:
        route = (group, rank, message.peer) if is_send else (group, message.peer, rank)
        receives, sends = unpaired = self._messages[route]
        unpaired[is_send].append(_Said(rank, site, message))
        if sends and receives:
            send, receive = sends.popleft(), receives.popleft()
            self._compare_tags(route, send, receive)
            self._compare_layouts(send, receive)

    def _compare_tags(self, route: Any, send: _Said, receive: _Said) -> None:
        """Tags that merely differ do no harm, unless one is meant for another message."""
        if send.what.tag == receive.what.tag:
            return
        received, sent = self._crossed_tags[route]
        received.add(receive.what.tag)
        sent.add(send.what.tag)
        if send.what.tag in received or receive.what.tag in sent:
            self.faults.append(
                "a receive gets the message with another tag, since NCCL ignores tags:\n"
                f"  rank {send.rank}: sends tag {send.what.tag}, in {send.site}\n"
                f"  rank {receive.rank}: expects tag {receive.what.tag}, in {receive.site}\n"
                "Receive messages in the order in which they are sent."
            )

    def _compare_layouts(self, send: _Said, receive: _Said) -> None:
        # The simulator reports counts that differ.
        if send.what.layout != receive.what.layout and send.what.count == receive.what.count:
            self.faults.append(
                "a send and its receive have different strides, and NCCL moves the storage as it "
                "is, so the elements would arrive in another order:\n"
                f"  rank {send.rank}: sends {_layout_text(send.what)}, in {send.site}\n"
                f"  rank {receive.rank}: expects {_layout_text(receive.what)}, in {receive.site}\n"
                "Call contiguous() on what is sent, and receive into a contiguous tensor."
            )

    def compare_reduction(
        self, rank: int, site: Site, group: GroupKey, call: int, lines: Sequence[str]
    ) -> None:
        """`lines` are the user's own, from the call outwards."""
        first, *others = self._gather(("reduction", call), group, _Said(rank, site, lines))
        for other in others:
            pairs = list(zip(first.what, other.what, strict=False))
            differing = next((pair for pair in pairs if pair[0] != pair[1]), None)
            if differing is None:
                continue
            callers = self._paired_callers[first.site.place]
            callers.add(differing)
            # Ranks may enter one loop from different lines. A swap takes two such pairs.
            if differing == pairs[0] or len(callers) > 1:
                self._warn(
                    (first.site.place, other.site.place),
                    f"one reduction on group {group[0]!r} is called from different lines, so it "
                    "may add unrelated values:\n"
                    f"  rank {first.rank}: {first.site.call} at {', from '.join(first.what[:4])}\n"
                    f"  rank {other.rank}: {other.site.call} at {', from '.join(other.what[:4])}\n"
                    "Check that every rank reduces the same things in the same order.",
                )
            return

    def compare_replica(
        self, rank: int, site: Site, group: GroupKey, moment: Any, digests: dict[str, int]
    ) -> None:
        first, *others = self._gather(("replica", moment), group, _Said(rank, site, digests))
        for other in others:
            names = [name for name, digest in first.what.items() if other.what.get(name) != digest]
            if names:
                self._warn(
                    ("replica", group),
                    f"the replicas of DistributedDataParallel have drifted apart, in {len(names)} "
                    f"of {len(digests)} parameters, of which the first is {names[0]!r}:\n"
                    f"  rank {first.rank}: after {first.site}\n"
                    f"  rank {other.rank}: after {other.site}\n"
                    "Call the wrapper and not its `module`, end no_sync before the last backward "
                    "pass, and update the parameters alike on every rank.",
                )
                return

    def _gather(self, key: Any, group: GroupKey, said: _Said) -> list[_Said]:
        """What all members have said, in order of rank, once they have. Until then, only `said`."""
        gathered = self._gathering[key, group]
        gathered.append(said)
        if len(gathered) < len(group[1]):
            return [said]
        return sorted(self._gathering.pop((key, group)), key=lambda each: each.rank)

    def _warn(self, subject: Any, text: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            self.warnings.append(text)
