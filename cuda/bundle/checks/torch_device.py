"""Opens the device on which torch computes."""

import sys

import torch

#: The exit status with which a step of check-gpu is skipped.
SKIPPED = 77


def open_device(name: str) -> torch.device:
    """Skips the step if the device is a GPU that this torch cannot use."""
    device = torch.device(name)
    if device.type == "cuda" and not torch.cuda.is_available():
        print(f"torch {torch.__version__} cannot use a GPU")
        sys.exit(SKIPPED)
    return device


def capability(device: torch.device) -> tuple[int, int] | None:
    """The compute capability, if the device is a GPU."""
    return torch.cuda.get_device_capability(device) if device.type == "cuda" else None


def describe(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    return f"torch {torch.__version__} on {name}"
