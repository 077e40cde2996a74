"""The tensors of all ranks of one run, by name and in the order of computing."""

from collections.abc import Sequence

from .._module_names import owner_of
from .layouts import Calls
from .saved import UNCLIPPED, Key, Module, SavedRank


class Run:
    def __init__(self, ranks: Sequence[SavedRank], reference: "Run | None" = None) -> None:
        self.ranks, self._reference = ranks, reference or self
        self.steps = max(saved.steps for saved in ranks)
        self.keys = list(dict.fromkeys(key for saved in ranks for key in saved.tensors))
        #: In the order of their first calls, each as the last pipeline stage that has it saw it.
        self.modules: dict[str, Module] = {}
        for saved in ranks:
            self.modules |= saved.modules

    def calls(self, key: Key) -> Calls:
        return {
            saved.rank: saved.tensors[key]
            for saved in self.ranks
            if key in saved.tensors and self._is_same_tensor(saved, key)
        }

    def in_order(self, step: int) -> list[Key]:
        """The backward pass is taken to mirror the forward pass. Parameters are left out."""
        keys = [key for key in self.keys if key.step == step]
        forward = [key for key in keys if key.kind in ("input", "output")]
        gradients = [key for key in reversed(keys) if key.kind == "gradient"]
        # A module that spans pipeline stages ends in the last of them.
        for key in [x for x in forward if x.kind == "output" and len(self.ranks) > 1]:
            last = self.modules[key.name].last_child
            places = [at for at, other in enumerate(forward) if other.name == last]
            if places and places[-1] > forward.index(key):
                forward.remove(key)
                forward.insert(places[-1], key)
        owned: dict[str, list[Key]] = {}
        backward, clipped, present = [], [], set(keys)
        for key in gradients:
            if not key.part and key._replace(part=UNCLIPPED) in present:
                clipped.append(key)
            else:
                owned.setdefault(owner_of(key.name), []).append(key)
        for key in reversed(forward):
            if key.kind == "output":
                gradient = key._replace(kind="output gradient")
                backward += [gradient] * (gradient in present) + owned.pop(key.name, [])
        return [*forward, *backward, *(key for rest in owned.values() for key in rest), *clipped]

    def _is_same_tensor(self, saved: SavedRank, key: Key) -> bool:
        """Every pipeline stage may be called `model`, but only one has the whole model's output."""
        modules = self._reference.modules
        module = modules.get(key.name)
        if (
            key.kind not in ("input", "output", "output gradient")
            or not module
            or not module.last_child
        ):
            return True
        order = list(modules)
        if order[1] in saved.modules and order[-1] in saved.modules:
            return True
        first_child = order[min(order.index(key.name) + 1, len(order) - 1)]
        return (first_child if key.kind == "input" else module.last_child) in saved.modules
