#pragma once

// The nanobind module `twinrank._native`, whose Python signatures are in _native.pyi. The module is
// private: the `twinrank` package wraps it, and converts NumPy and PyTorch tensors.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "twinrank/core/parameters.h"

namespace twinrank::apps {

namespace nb = nanobind;

/// Releases the GIL during a call, so that Python's other threads can run.
using WithoutLock = nb::call_guard<nb::gil_scoped_release>;

/// Arrays, fixtures (HDF5 files of every rank's tensors), and the checks on output files.
void bind_storage(nb::module_& module);
/// Generating, running and validating.
void bind_computing(nb::module_& module);
/// The judge, for tensors whose rounding was measured.
void bind_judging(nb::module_& module);
/// Traces, which list every rank's kernels and messages, and estimates of their time and memory.
void bind_tracing(nb::module_& module);
/// Capacity plans, sweeps and calibration.
void bind_planning(nb::module_& module);
/// The ranks of `twinrank.torch`, whose communication the simulator runs.
void bind_hosting(nb::module_& module);
/// The trace of those ranks.
void bind_recording(nb::module_& module);

/// Finds any number format by name, including those that no fixture holds. Throws InputError.
DType dtype_named(std::string_view name);
Parameters parameters_of(const Named<ParameterValue>& values);

}  // namespace twinrank::apps
