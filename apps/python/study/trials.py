import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

import twinrank

from .attention import ATTENTION
from .convolution import CONVOLUTION
from .linear import LINEAR
from .moe import MOE
from .movement import JAGGED, MOVEMENT
from .problem import Code, Dice, Family, Problem, World
from .slips import SLIPS, with_slip
from .sums import SUMS

FAMILIES = [*ATTENTION, MOE, LINEAR, CONVOLUTION, SUMS, MOVEMENT, JAGGED]
DTYPES = ("float32", "bfloat16", "float16")


@dataclass(frozen=True)
class Trial:
    algorithm: str
    dtype: str
    ranks: int
    code: Code
    validation: twinrank.Validation
    passes_allclose: bool


def _same(a: World, b: World) -> bool:
    return all(torch.equal(x[name], y[name]) for x, y in zip(a, b, strict=True) for name in x)


def _is_allclose(family: Family, problem: Problem, outputs: World) -> bool:
    """At 1e-2, to the same code's result in float64."""
    inputs = [
        {name: x.double() if x.is_floating_point() else x for name, x in own.items()}
        for own in problem.inputs
    ]
    exact = family.compute(replace(problem, inputs=inputs), Code("float32"))
    return all(
        torch.allclose(x, truth[name].to(x.dtype), rtol=1e-2, atol=1e-2)
        for own, truth in zip(outputs, exact, strict=True)
        for name, x in own.items()
    )


def _planted(family: Family, algorithm: str, code: Code, dice: Dice) -> tuple[Problem, World]:
    """Draws again if the bug changes no bit, as when it doubles a row of zeros."""
    while True:
        problem = family.draw(algorithm, dice, code.bug)
        honest = family.compute(problem, Code(code.style))
        if not code.bug:
            return problem, honest
        is_slip = code.bug in SLIPS
        outputs = with_slip(honest, code.bug, dice) if is_slip else family.compute(problem, code)
        if not _same(outputs, honest):
            return problem, outputs


def _trial(family: Family, algorithm: str, dtype: str, code: Code, seed: str) -> Trial:
    dice = Dice(f"{seed} {algorithm} {dtype} {code}", getattr(torch, dtype))
    if code.bug:
        code = Code(
            dice.choice([s for s in family.styles if s != "eager" or family is MOE]), code.bug
        )
    problem, outputs = _planted(family, algorithm, code, dice)
    # Attention that rounds its scores is the one style that has to be declared.
    rounding = "default,scores" if family in ATTENTION and code.style == "eager" else None
    validation = twinrank.validate(
        algorithm, problem.inputs, outputs, rounding=rounding, **problem.parameters
    )
    allclose = _is_allclose(family, problem, outputs)
    return Trial(algorithm, dtype, len(outputs), code, validation, allclose)


def run_trials(seed: int, repeats: int = 3) -> Iterator[Trial]:
    """For each algorithm and type: every honest style `repeats` times, and every bug once."""
    torch.set_num_threads(1)
    for family in FAMILIES:
        for algorithm, dtype in itertools.product(family.algorithms, DTYPES):
            for style, repeat in itertools.product(family.styles, range(repeats)):
                yield _trial(family, algorithm, dtype, Code(style), f"{seed}.{repeat}")
            for bug in (*family.bugs, *SLIPS):
                yield _trial(family, algorithm, dtype, Code("", bug), str(seed))
