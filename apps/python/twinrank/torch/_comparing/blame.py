"""Finds the tensor of a step at which the run first went wrong.

Inside a module, a correct run may hold its tensors in a layout that was not recognised, such as
tokens sorted by expert. So a mismatch there is blamed only if it leads to a certain one.
"""

from collections.abc import Sequence

from ..._measured import FEW_ELEMENTS
from .._module_names import owner_of
from .results import Result

#: Gradients whose factors agree this closely were scaled by the same clipping.
_SAME_FACTOR = 0.02


def _of_kind(results: Sequence[Result], *kinds: str) -> list[Result]:
    return [result for result in results if result.key.kind in kinds]


def _as_unsummed(result: Result) -> Result:
    """Judges partial sums as if each should be the whole, and keeps that verdict if wrong."""
    if result.as_replicas is not None and (judged := result.as_replicas()).is_wrong:
        result.judged = judged
        result.cause = "the ranks hold its parts, which were never reduced"
    return result


def _settle_unsummed_gradients(results: Sequence[Result]) -> None:
    """An optimizer may reduce the gradients itself. The parameter then comes out right."""
    right = {x.key.name for x in _of_kind(results, "parameter") if x.has_moved and not x.is_wrong}
    for result in _of_kind(results, "gradient"):
        if result.key.name not in right:
            _as_unsummed(result)


def _first_wrong_output(outputs: Sequence[Result]) -> Result | None:
    """A mismatch is excused if the module around it, or the whole model, comes out right."""
    right = {result.key.name for result in outputs if not result.is_wrong}
    for at, result in enumerate(outputs):
        is_enclosed = any(result.key.name.startswith(f"{name}.") for name in right)
        if result.is_wrong and (result.is_certain or (outputs[-1].is_wrong and not is_enclosed)):
            # Partial sums are right until a module takes them for the whole.
            if at > 0 and result.replicas_differ and outputs[at - 1].as_replicas is not None:
                return _as_unsummed(outputs[at - 1])
            return result
    return None


def _skip_clipped(gradients: Sequence[Result]) -> Result:
    """One wrong gradient changes the norm, and clipping then scales all the right ones alike."""
    factor = gradients[0].judged.factor

    def is_only_clipped(result: Result) -> bool:
        own = result.judged.factor
        return factor is not None and own is not None and abs(own / factor - 1) < _SAME_FACTOR

    owners = {owner_of(x.key.name) for x in gradients if is_only_clipped(x)}
    others = [x for x in gradients if not is_only_clipped(x) and not x.is_only_noise]
    # Clipping scales many modules, so it is no explanation if only a few share the factor.
    return others[0] if others and len(owners) > len(others) / 4 + 1 else gradients[0]


def _first_wrong_gradient(backward: Sequence[Result]) -> Result | None:
    wrong = [result for result in _of_kind(backward, "gradient") if result.is_wrong]
    if not wrong:
        return None
    blamed = _skip_clipped(wrong)
    at = next(at for at, result in enumerate(backward) if result is blamed)
    owner = owner_of(blamed.key.name)
    later = [x for x in _of_kind(backward[at:], "gradient") if owner_of(x.key.name) != owner]
    if later and not any(result.is_wrong for result in later):
        return blamed
    # The fault may have come down the backward pass, through modules that have no parameters.
    for earlier in reversed(backward[:at]):
        if earlier.key.kind == "gradient" or not _as_unsummed(earlier).is_wrong:
            break
        blamed = earlier
    return blamed


def first_wrong(results: Sequence[Result]) -> Result | None:
    _settle_unsummed_gradients(results)
    outputs = _of_kind(results, "output")
    outputs = [x for x in outputs if x.elements >= FEW_ELEMENTS or x.is_certain] or outputs
    # Without gradients, the model's own output must be right.
    if outputs and not _of_kind(results, "gradient"):
        outputs[-1].is_certain = True
    if not any(result.is_wrong and result.is_certain for result in results):
        return None
    return (
        _first_wrong_output(outputs)
        or _first_wrong_gradient(_of_kind(results, "output gradient", "gradient"))
        or next(result for result in results if result.is_wrong and result.is_certain)
    )
