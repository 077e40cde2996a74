"""`validate_function`, which judges a kernel's outputs against the user's own PyTorch reference."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _native
from ._measured import FEW_ELEMENTS, Claim, Measured, finite, is_float, judge, spread
from ._native import InputError
from ._tensors import (
    Tensor,
    error_context,
    from_native,
    import_torch,
    is_torch,
    to_native,
    to_numpy,
    without_none,
)
from ._validation import Validation

Reference = Callable[..., Mapping[str, Tensor]]


def _own_copy(value: Any) -> Any:
    """On the host, so that the reference may change it. Other arguments pass as they are."""
    if isinstance(value, np.ndarray):
        is_plain = not is_float(value)
        torch = import_torch("validate_function")
        return torch.tensor(value) if is_plain else from_native(to_native(value), as_torch=True)
    if is_torch(value):
        return value.detach().to("cpu", copy=True).requires_grad_(value.requires_grad)
    return value


def _array_of(tensor: Tensor) -> Any:
    """The judge has no booleans, short integers or scalars."""
    if is_torch(tensor):
        tensor = tensor if tensor.is_floating_point() or tensor.is_complex() else tensor.long()
    elif not is_float(tensor := np.asarray(tensor)):
        tensor = tensor.astype(np.int64)
    return np.atleast_1d(to_numpy(tensor))


def _measure(
    reference: Reference, inputs: Mapping[str, Any], flips_ties: bool
) -> tuple[dict[str, Measured], Any]:
    from .torch._comparing.shadows import ShadowMode, Shadows, in_float64

    shadows, arguments = Shadows(flips_ties), {k: _own_copy(x) for k, x in inputs.items()}
    with ShadowMode(shadows):
        results = reference(**arguments)
    if not isinstance(results, Mapping):
        raise InputError(
            f"the reference returned a {type(results).__name__}; return a dict of tensors, with "
            "the outputs' names"
        )
    measured = {}
    for name, result in without_none(results, "result").items():
        with error_context(f"the reference's result {name!r}"):
            measured[name] = Measured(_array_of(result), _array_of(in_float64(result)))
    return measured, shadows


def _require_fit(name: str, values: Any, results: Mapping[str, Measured]) -> None:
    if name not in results:
        remedy = _native.suggest(name, list(results))
        raise InputError(f"the reference returns no {name!r}; {remedy}")
    wanted = results[name].values
    if values.shape != wanted.shape or is_float(values) != is_float(wanted):
        raise InputError(
            f"output {name!r} is {values.dtype}{list(values.shape)}, but the reference gives "
            f"{wanted.dtype}{list(wanted.shape)}; the code under test may be at fault, or else "
            "pass the whole tensor in the reference's shape"
        )


def _judge_all(
    outputs: Mapping[str, Any], results: Mapping[str, Measured], flipped: Mapping[str, Measured]
) -> list[_native.Judged]:
    large = [x for x in results.values() if is_float(x.values) and x.values.size >= FEW_ELEMENTS]
    usual_error = max((each.relative_error for each in large), default=0.0)
    judged = []
    for name, values in outputs.items():
        result, variances = results[name], None
        if is_float(values) and values.size > 0:
            # The reference is held to the output's type, as the kernel is.
            result = result._replace(values=result.values.astype(values.dtype))
            variances = result.variances(usual_error)
            if name in flipped and flipped[name].exact.shape == values.shape:
                variances += spread(finite(flipped[name].exact) - finite(result.exact))
        judged.append(judge(name, 1, [Claim(0, values, result.expected, variances)]))
    return judged


def validate_function(
    reference: Reference, inputs: Mapping[str, Any], outputs: Mapping[str, Tensor]
) -> Validation:
    """Judges `outputs` against `reference(**inputs)`, which returns a dict with their names.

    The reference runs on the CPU, in the inputs' types, and each of its operators is repeated in
    float64. The difference between those two says what rounding may give.
    """
    import_torch("validate_function")
    if not callable(reference):
        raise InputError(f"reference is {reference!r:.60}; give a PyTorch function")
    if not isinstance(inputs, Mapping):
        raise InputError(f"inputs is a {type(inputs).__name__}; give a dict of its arguments")
    arrays = {}
    for name, tensor in without_none(outputs, "output").items():
        with error_context(f"output {name!r}"):
            arrays[name] = _array_of(tensor)
    if not arrays:
        raise InputError("there are no outputs to validate; give a dict of your kernel's tensors")
    results, shadows = _measure(reference, inputs, flips_ties=False)
    for name, values in arrays.items():
        _require_fit(name, values, results)
    judged, notes = _judge_all(arrays, results, {}), []
    if shadows.ties.count and any(each.is_wrong for each in judged):
        judged = _judge_all(arrays, results, _measure(reference, inputs, flips_ties=True)[0])
        notes.append(f"{shadows.ties.count} near ties in ReLUs or top-k may go either way")
    if skipped := [name for name in results if name not in arrays]:
        notes.append(f"skipped, since no such output was given: {', '.join(skipped)}")
    if shadows.unshadowed:
        notes.append(f"rounding was not measured in: {', '.join(sorted(shadows.unshadowed))}")
    subject = getattr(reference, "__name__", "the reference")
    return Validation(_native.report_judged("outputs", subject, 1, judged, notes))
