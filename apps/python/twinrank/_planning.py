"""Capacity plans for training a model, and sweeps of one algorithm."""

import html
import itertools
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._clusters import ClusterLike, Files, files_among, native_cluster, toml_of
from ._fixture import FilePath
from ._native import InputError
from ._parameters import to_values, whole_number

#: A number, or text such as "8K", "4M" or "14T".
Count: TypeAlias = float | str
#: Seconds, a timedelta, or text such as "30s" or "60d".
Duration: TypeAlias = float | str | timedelta


class Plan:
    """A prediction, not a measurement. A notebook shows its report, and `print` its summary."""

    def __init__(self, native: _native.Plan, files: Files) -> None:
        self._native = native
        self._files = files
        #: The plan, as `twinrank plan --json` gives it.
        self.details: dict[str, Any] = json.loads(native.json())
        #: A dict for each layout, best first, which `pandas.DataFrame` takes as it is.
        self.layouts: list[dict[str, Any]] = self.details["layouts"]
        #: The answer. For a sweep of several sizes, that of the last.
        self.best: dict[str, Any] = self.layouts[self.details["answers"][-1]["best"]]
        self.feasible: bool = self.details["feasible"]
        self.warnings: list[str] = self.details["warnings"]

    def emit(self, framework: str) -> str:
        """The best layout as the arguments of "megatron" or "torchtitan"."""
        return self._native.launch_arguments(framework)

    def write_html(self, path: FilePath) -> None:
        self._write("write_html", "plan_html", path, self._native.html())

    def write_csv(self, path: FilePath) -> None:
        self._write("write_csv", "plan_csv", path, self._native.csv())

    def _write(self, method: str, kind: str, path: FilePath, text: str) -> None:
        _native.check_output_files([(method, kind, path)], self._files)
        _native.write_text(path, text)
        self._files.append((kind, Path(path).absolute()))

    def __repr__(self) -> str:
        return self._native.text().rstrip()

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        return (
            '<iframe sandbox="allow-scripts" style="width:100%;height:44rem;border:0;'
            f'background:#fff" srcdoc="{html.escape(self._native.html())}"></iframe>'
        )


def _quantity(name: str, value: object, parse: Callable[[str], float | None], like: str) -> float:
    number = parse(value) if isinstance(value, str) else value
    if (
        isinstance(number, bool)
        or not isinstance(number, Real)
        or not 0 <= float(number) < math.inf
    ):
        raise InputError(f"{name} is {value!r:.60}; give a number from 0, or text such as {like!r}")
    return float(number)


def _seconds(name: str, value: Duration) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if name in ("deadline", "mtbf") and not isinstance(value, str | timedelta):
        # People think of these in days or hours, so a bare number would be misread.
        raise InputError(f"{name} is {value!r:.60}; give a timedelta, or text such as '60d'")
    return _quantity(name, seconds, _native.parse_seconds, "60d")


def count_from(name: str, value: Count) -> int:
    count = _quantity(name, value, _native.parse_tokens, "8K")
    return whole_number(name, int(count) if count.is_integer() else value, 1, 2**50)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]


def _layout_text(layout: str | Mapping[str, Any]) -> str:
    """In a dict, a list gives a key's alternatives, except for the keys that are lists."""
    if isinstance(layout, str):
        return layout
    pins = []
    for key, value in layout.items():
        separator = {"stages": ":", "recompute_modules": "+"}.get(key, "/")
        if value is not None:
            pins.append(f"{key}={separator.join(map(str, _as_list(value)))}")
    return ",".join(pins)


def _native_model(model: Any) -> _native.Model:
    if isinstance(model, str | os.PathLike):
        return _native.load_model(os.fspath(model))
    config = model.to_dict() if hasattr(model, "to_dict") else model
    if not isinstance(config, Mapping):
        raise InputError(f"model is {model!r:.60}; give a name, a config.json, a config or a dict")
    name = str(config.get("_name_or_path") or config.get("model_type") or "model")
    return _native.model_from_text(json.dumps(dict(config), default=str), name)


def _plan_options(
    cluster: ClusterLike | Sequence[ClusterLike],
    price: float | Sequence[float] | None,
    step_budget: Duration | None,
    reserve: float | str | None,
    threads: int,
) -> _native.PlanOptions:
    clusters = _as_list(cluster)
    prices = [None] * len(clusters) if price is None else _as_list(price)
    if len(prices) != len(clusters):
        raise InputError(f"price is {price!r:.60}; give one for each of {len(clusters)} clusters")
    options = _native.PlanOptions()
    for each, given in zip(clusters, prices, strict=True):
        rate = None if given is None else _quantity("price", given, _native.parse_tokens, "2.5")
        options.add_offer(native_cluster(each), rate)
    if step_budget is not None:
        options.budget_seconds = _seconds("step_budget", step_budget)
    if reserve is not None:
        options.reserved_bytes = _quantity("reserve", reserve, _native.parse_bytes, "4GiB")
        if 0 < options.reserved_bytes < 1024:
            raise InputError(f"reserve is {reserve!r} bytes; give text such as '4GiB'")
    options.threads = whole_number("threads", threads, 0)
    return options


def _set_framework(training: _native.TrainingOptions, framework: Any) -> None:
    if isinstance(framework, Mapping):
        name = f"{framework.get('base', 'framework')} (changed)"
        training.framework_file(name, toml_of("framework", framework))
    elif isinstance(framework, str) and not {".", "/"} & set(framework):
        training.framework(framework)
    else:
        training.framework_file(os.fspath(framework), _native.read_framework_file(framework))


def plan(
    model: Any,
    *,
    cluster: ClusterLike | Sequence[ClusterLike],
    seq: Count,
    tokens_per_step: Count,
    layout: str | Mapping[str, Any] = "",
    precision: str = "bf16",
    framework: FilePath | Mapping[str, Any] = "megatron",
    optimizer_state: str = "fp32",
    lora: int | None = None,
    skew: float = 0,
    routing: FilePath | None = None,
    total_tokens: Count | None = None,
    deadline: Duration | None = None,
    mtbf: Duration | None = None,
    checkpoint_time: Duration | None = None,
    restart_time: Duration | None = None,
    step_budget: Duration | None = None,
    price: float | Sequence[float] | None = None,
    reserve: float | str | None = None,
    max_gpus: int | None = None,
    top: int | None = None,
    threads: int = 0,
) -> Plan:
    """Finds how many GPUs train a model, and in which layout. The keywords are the command's flags.

    `model` is a built-in name, a config.json or its folder, a transformers config, or a dict. A
    cluster is a preset's name, a TOML file, a dict with that file's keys, or a `Calibration`.
    """
    job = _native.TrainingJob(
        _native_model(model),
        count_from("seq", seq),
        count_from("tokens_per_step", tokens_per_step),
        _layout_text(layout),
    )
    if max_gpus is not None:
        job.most_gpus = whole_number("max_gpus", max_gpus, 1)
    if top is not None:
        job.layouts_per_count = whole_number("top", top, 1)
    training = _native.TrainingOptions()
    # A torch.dtype stands for its name.
    training.precision(str(precision).removeprefix("torch."))
    training.optimizer_state(str(optimizer_state).removeprefix("torch."))
    _set_framework(training, framework)
    training.routing_skew(_quantity("skew", skew, _native.parse_tokens, "0.3"))
    if routing is not None:
        training.routing_log(routing)
    if lora is not None:
        training.lora_rank(count_from("lora", lora))
    if total_tokens is not None:
        training.total_tokens(_quantity("total_tokens", total_tokens, _native.parse_tokens, "14T"))
    for name, value, setter in (
        ("deadline", deadline, training.deadline_seconds),
        ("mtbf", mtbf, training.mtbf_seconds),
        ("checkpoint_time", checkpoint_time, training.checkpoint_seconds),
        ("restart_time", restart_time, training.restart_seconds),
    ):
        if value is not None:
            setter(_seconds(name, value))
    options = _plan_options(cluster, price, step_budget, reserve, threads)
    files = files_among("cluster", _as_list(cluster))
    for kind, source in (("model", model), ("framework", framework), ("routing_log", routing)):
        files += files_among(kind, [source])
    return Plan(_native.plan(job, options, training), files)


def sweep(
    algorithm: str,
    *,
    world: int | Sequence[int],
    cluster: ClusterLike | Sequence[ClusterLike],
    step_budget: Duration | None = None,
    price: float | Sequence[float] | None = None,
    reserve: float | str | None = None,
    threads: int = 0,
    **settings: Any,
) -> Plan:
    """Estimates an algorithm on every combination of world sizes, clusters and settings.

    A list gives a setting's alternatives. Put a value that is itself a list inside another.
    """
    most_problems = 1024
    alternatives = [_as_list(value) for value in settings.values()]
    if math.prod(map(len, alternatives)) > most_problems:
        raise InputError(f"the settings have over {most_problems} combinations; list fewer values")
    problems = [
        to_values(dict(zip(settings, values, strict=True)))
        for values in itertools.product(*alternatives)
    ]
    sizes = sorted({whole_number("world", size, 1) for size in _as_list(world)})
    options = _plan_options(cluster, price, step_budget, reserve, threads)
    files = files_among("cluster", _as_list(cluster))
    return Plan(_native.sweep(algorithm, sizes, problems, options), files)
