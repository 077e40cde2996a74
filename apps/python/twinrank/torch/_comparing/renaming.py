"""Gives a rank's modules the names that they have in the reference.

A pipeline stage, or a rank's experts, may be numbered from 0 again. The initial values of the
parameters show which they are, and the modules around those follow by the order of their calls.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from .._module_names import owner_of
from .layouts import Calls, Overlap, layouts
from .saved import Key, SavedRank

#: If so many parameters in a row are nowhere in the reference, it is another model.
_MOST_MISSES = 8


def _initial_values(ranks: Sequence[SavedRank]) -> dict[str, Calls]:
    values: dict[str, dict[int, list]] = {}  # type: ignore[type-arg]
    for saved in ranks:
        for key, calls in saved.tensors.items():
            if key.kind == "initial":
                values.setdefault(key.name, {})[saved.rank] = calls
    return dict(values)


def _is_part_of(own: Calls, reference: Calls) -> bool:
    return any(
        layout.fit(Overlap.REPLICAS, layout.whole.values)[1] == 0
        for _, (layout,) in layouts([own], [reference])
    )


def _identified(saved: SavedRank, reference: Mapping[str, Calls]) -> dict[str, str]:
    """The reference's name of each parameter whose values tell it."""
    found: dict[str, str] = {}
    misses = 0
    for name, own in _initial_values([saved]).items():
        values = own[saved.rank][0].values
        if values.size == 0 or np.all(values == values.flat[0]) or misses == _MOST_MISSES:
            continue
        last = name.rpartition(".")[2]
        others = (x for x in reference if x.rpartition(".")[2] == last and x not in found.values())
        for candidate in (name, *others):
            if candidate in reference and _is_part_of(own, reference[candidate]):
                found[name], misses = candidate, 0
                break
        else:
            misses += 1
    return found


def _module_names(
    saved: SavedRank, reference: Sequence[SavedRank], parameters: Mapping[str, str]
) -> dict[str, str]:
    known = {owner_of(own): owner_of(name) for own, name in parameters.items()}
    classes = {x.name: x.class_name for rank in reference for x in rank.modules.values()}
    order, own_order = list(classes), list(saved.modules)
    anchors = [at for at, name in enumerate(own_order) if known.get(name) in classes]
    names = {}
    if own_order[:1] == order[:1]:
        names[order[0]] = order[0]
    for at, module in enumerate(saved.modules.values()):
        if module.name in names:
            continue
        later, earlier = [x for x in anchors if x >= at], [x for x in anchors if x < at]
        # A module that has children is called before them, and any other belongs to what ran last.
        looks_ahead = at in anchors or module.last_child is not None
        for anchor in later[:1] + earlier[-1:] if looks_ahead else earlier[-1:] + later[:1]:
            name = known[own_order[anchor]]
            place = order.index(name) + at - anchor
            if name == own_order[anchor]:
                names[module.name] = module.name
            elif at == anchor or (
                0 <= place < len(order) and classes[order[place]] == module.class_name
            ):
                names[module.name] = order[place]
            if module.name in names:
                break
    return names


def _with_names(
    saved: SavedRank, modules: Mapping[str, str], parameters: Mapping[str, str]
) -> SavedRank:
    def name_of(key: Key) -> str | None:
        if key.kind not in ("initial", "gradient", "parameter"):
            return modules.get(key.name)
        owner = owner_of(key.name)
        if key.name in parameters or not owner:
            return parameters.get(key.name, key.name)
        return modules[owner] + key.name.removeprefix(owner) if owner in modules else None

    # What has no counterpart keeps a name that no other tensor has, and is reported.
    tensors = {
        key._replace(name=name_of(key) or f"{key.name} of rank {saved.rank}"): calls
        for key, calls in saved.tensors.items()
    }
    renamed = {
        modules[x.name]: dataclasses.replace(
            x,
            name=modules[x.name],
            last_child=modules.get(x.last_child or ""),
            consumer=modules.get(x.consumer or ""),
        )
        for x in saved.modules.values()
        if x.name in modules
    }
    return dataclasses.replace(saved, tensors=tensors, modules=renamed)


def renamed(ranks: Sequence[SavedRank], reference: Sequence[SavedRank]) -> list[SavedRank]:
    initial, results = _initial_values(reference), []
    for saved in ranks:
        parameters = _identified(saved, initial)
        if any(own != name for own, name in parameters.items()):
            results.append(
                _with_names(saved, _module_names(saved, reference, parameters), parameters)
            )
        else:
            results.append(saved)
    return results
