"""Names a rank's modules and parameters as `named_modules` would without any wrappers."""

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._module_names import WRAPPERS, owner_of, plain_name

#: The name of the first module that a script calls.
ROOT = "model"


def class_name(module: Any) -> str:
    """`fully_shard` turns a Linear into an FSDPLinear, which has the same name here."""
    return type(_unwrapped(module)).__name__.removeprefix("FSDP")


def _unwrapped(module: Any) -> Any:
    """DDP, DeepSpeed and Megatron keep the model as their only child, `module`."""
    while len(module._modules) == 1 and next(iter(module._modules)) in ("module", *WRAPPERS):
        (module,) = module._modules.values()
    return module


class Names:
    def __init__(self) -> None:
        self.modules: Any = WeakIdKeyDictionary()
        self.parameters: Any = WeakIdKeyDictionary()
        self._taken: set[str] = set()

    def add_root(self, root: Any) -> list[Any]:
        """Names a module that the script calls itself. Returns its parameters that are new."""
        inner = _unwrapped(root)
        own, prefix = self._names_for(inner)
        for name, module in inner.named_modules():
            self.modules.setdefault(module, plain_name(prefix, name) if plain_name(name) else own)
            self._taken.add(self.modules[module])
        for module in root.modules():
            self.modules.setdefault(module, self.modules[inner])
        new = []
        for name, parameter in inner.named_parameters():
            if parameter not in self.parameters and not torch.nn.parameter.is_lazy(parameter):
                self.parameters[parameter] = plain_name(prefix, name)
                new.append(parameter)
        return new

    def add_bare(self, parameters: list[Any]) -> list[Any]:
        """For a script that calls no module. Numbers the parameters, and returns the new ones."""
        new = [each for each in parameters if each not in self.parameters]
        for parameter in new:
            self.parameters[parameter] = f"parameter {len(self.parameters)}"
        return new

    def _names_for(self, root: Any) -> tuple[str, str]:
        """Its own name, and the prefix of its children's."""
        name = class_name(root)
        if next(root.parameters(), None) is None:
            return name, name
        if ROOT not in self._taken:
            return ROOT if ROOT not in root._modules else f"({ROOT})", ""
        number = 1
        while (own := name if number == 1 else f"{name}#{number}") in self._taken:
            number += 1
        # A rank's several pipeline stages may keep the names that they have in the whole model.
        owners = {plain_name(owner_of(each)) for each, _ in root.named_parameters()}
        return own, own if "" in owners or owners & self._taken else ""
