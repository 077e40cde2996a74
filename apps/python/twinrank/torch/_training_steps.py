"""Counts a rank's training steps, marks them in its trace, and stops the script after enough."""

from typing import Any

from ._tracing.recorder import Recorder


class TrainingSteps:
    """Optimizers that step with no backward pass between them share one training step."""

    def __init__(self, recorder: Recorder | None, most_steps: int | None) -> None:
        self._recorder, self._most_steps = recorder, most_steps
        self._count = 0
        self._is_new = True
        #: How many optimizers have stepped in this training step, and in the one before.
        self._optimizers = self._optimizers_before = 0

    def before_backward(self) -> None:
        self._is_new = True

    def before_step(self, optimizer: Any) -> None:
        if self._recorder is not None:
            self._recorder.uses.before_step(optimizer)

    def after_step(self, optimizer: Any) -> None:
        if self._is_new:
            self._count += 1
            self._optimizers_before, self._optimizers = self._optimizers, 0
        if self._recorder is not None:
            self._recorder.uses.after_step(optimizer)
            # Which optimizer is the last is known only afterwards, so the first one marks the step.
            if self._is_new:
                self._recorder.record_optimizer_step()
        self._is_new = False
        self._optimizers += 1
        is_whole = self._optimizers >= self._optimizers_before
        if self._most_steps is not None and self._count + is_whole > self._most_steps:
            raise SystemExit(0)
