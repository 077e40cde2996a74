#pragma once

// The library as Python's `twinrank._native`, whose types are in _native.pyi. The package around it
// converts tensors, and holds nothing else of substance.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "twinrank/core/parameters.h"
#include "twinrank/simulate/report.h"

namespace twinrank::apps {

namespace nb = nanobind;

/// Lets Python's other threads run during a call.
using WithoutLock = nb::call_guard<nb::gil_scoped_release>;

/// Arrays and fixtures.
void bind_storage(nb::module_& module);
/// Generating, running, validating and estimating.
void bind_computing(nb::module_& module);
/// Ranks that are Python's threads.
void bind_hosting(nb::module_& module);

/// Any type, even one that no fixture holds.
DType dtype_named(std::string_view name);
Parameters parameters_of(const Named<ParameterValue>& values);

/// The text and the JSON from which Python makes an `Estimate`.
inline std::pair<std::string, std::string> prediction_report(const Prediction& prediction,
                                                             const Cluster& cluster) {
  return {simulate::prediction_text(prediction, cluster),
          simulate::prediction_json(prediction, cluster)};
}

}  // namespace twinrank::apps
