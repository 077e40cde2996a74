"""Runs each implementation, and validates its outputs with twinrank and with `allclose`."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

import twinrank

from .attention import ATTENTION
from .convolution import CONVOLUTION
from .float8_linear import FLOAT8_LINEAR
from .injected_faults import INJECTED_FAULTS, with_fault
from .jagged import JAGGED
from .linear import LINEAR
from .moe import FLOAT8_MOE, MOE, MOE_WITH_FEATURES
from .movement import MOVEMENT
from .problem import AWKWARD_INPUTS, Code, Problem, Sampler, Subject, World
from .reductions import REDUCTIONS

SUBJECTS = [*ATTENTION, MOE, MOE_WITH_FEATURES, LINEAR, CONVOLUTION, *REDUCTIONS, *MOVEMENT, JAGGED]
#: These round. The others only move data, whatever its values.
ROUNDING_SUBJECTS = [*ATTENTION, MOE, MOE_WITH_FEATURES, LINEAR, CONVOLUTION, *REDUCTIONS]
#: In these, a trial's type is that of the tensors that are not FP8.
FLOAT8_SUBJECTS = [FLOAT8_LINEAR, FLOAT8_MOE]
DTYPES = ("float32", "bfloat16", "float16")


@dataclass(frozen=True)
class Trial:
    """One run of one implementation, with the verdicts of twinrank and of `allclose`."""

    algorithm: str
    dtype: str
    ranks: int
    code: Code
    validation: twinrank.Validation
    passes_allclose: bool
    inputs: str


def _are_equal(a: World, b: World) -> bool:
    return all(torch.equal(x[name], y[name]) for x, y in zip(a, b, strict=True) for name in x)


def _is_allclose(subject: Subject, problem: Problem, outputs: World) -> bool:
    """Whether `torch.allclose` at 1e-2 accepts the outputs, against correct code in float64."""
    inputs = [
        {name: x.double() if x.is_floating_point() else x for name, x in tensors.items()}
        for tensors in problem.inputs
    ]
    # The "float32" style adds no 16-bit rounding, so float64 inputs stay in float64 throughout.
    exact = subject.compute(replace(problem, inputs=inputs), Code("float32"))
    return all(
        torch.allclose(x, truth[name].to(x.dtype), rtol=1e-2, atol=1e-2)
        for tensors, truth in zip(outputs, exact, strict=True)
        for name, x in tensors.items()
    )


def _problem_and_outputs(subject: Subject, code: Code, sampler: Sampler) -> tuple[Problem, World]:
    """Generates a problem, and computes its outputs with `code`.

    If the bug changes no value, as when it doubles a row of zeros, another problem is generated.
    """
    while True:
        problem = subject.generate(sampler, code.bug)
        correct = subject.compute(problem, Code(code.style))
        if not code.bug:
            return problem, correct
        is_injected = code.bug in INJECTED_FAULTS
        outputs = (
            with_fault(correct, code.bug, sampler)
            if is_injected
            else subject.compute(problem, code)
        )
        if not _are_equal(outputs, correct):
            return problem, outputs


def _trial(subject: Subject, dtype: str, code: Code, seed: str, inputs: str = "random") -> Trial:
    algorithm = subject.algorithm
    sampler = Sampler(f"{seed} {algorithm} {dtype} {code}", getattr(torch, dtype), inputs)
    if code.bug:
        # Bugs are added only to styles that run with the default rounding.
        styles = [style for style in subject.styles if style not in subject.declared_rounding]
        code = Code(sampler.choice(styles), code.bug)
    problem, outputs = _problem_and_outputs(subject, code, sampler)
    rounding = subject.declared_rounding.get(code.style)
    validation = twinrank.validate(
        algorithm, problem.inputs, outputs, rounding=rounding, **problem.parameters
    )
    allclose = _is_allclose(subject, problem, outputs)
    return Trial(algorithm, dtype, len(outputs), code, validation, allclose, inputs)


def run_trials(seed: int, subjects: Sequence[Subject], repeats: int = 3) -> Iterator[Trial]:
    """For each algorithm and type, runs every correct style `repeats` times and every bug once."""
    torch.set_num_threads(1)
    for subject, dtype in itertools.product(subjects, DTYPES):
        for style, repeat in itertools.product(subject.styles, range(repeats)):
            yield _trial(subject, dtype, Code(style), f"{seed}.{repeat}")
        for bug in (*subject.bugs, *INJECTED_FAULTS):
            # `_trial` picks the style at random.
            yield _trial(subject, dtype, Code(style="", bug=bug), str(seed))


def run_awkward_trials(seed: int) -> Iterator[Trial]:
    """Runs every correct style on padded, constant and small inputs, and two faults of scale.

    The other bugs are left out, because most change nothing where all tokens are equal.
    """
    torch.set_num_threads(1)
    faults = [Code("", bug) for bug in ("a tensor doubled", "a tensor 3% too large")]
    for inputs, subject, dtype in itertools.product(AWKWARD_INPUTS, ROUNDING_SUBJECTS, DTYPES):
        for code in (*map(Code, subject.styles), *faults):
            yield _trial(subject, dtype, code, f"{seed} {inputs}", inputs)
