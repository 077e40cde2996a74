"""The dotted names of modules and parameters, as `named_modules` gives them."""

#: What torch.compile, activation checkpointing and FSDP add to a module's name.
WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def plain_name(*names: str) -> str:
    """Joins the names with dots, and leaves out what wrappers have added to them."""
    parts = (part for name in names for part in name.split("."))
    return ".".join(part for part in parts if part and part not in WRAPPERS)


def owner_of(parameter: str) -> str:
    """The name of the module that holds the parameter. It is empty for the root."""
    return parameter.rpartition(".")[0]
