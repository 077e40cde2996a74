// The entry point of the Python module `twinrank._native`, with the bindings of its exceptions and
// of the catalogue, which is the list of built-in algorithms.

#include "bindings.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory_limit.h"
#include "twinrank/core/internal/report_text.h"

namespace twinrank::apps {
namespace {

/// Each exception also derives from the standard exception that Python code would expect to catch.
void bind_errors(nb::module_& module) {
  const nb::exception<Error> base(module, "Error");
  const auto with_base = [&](nb::handle other) { return nb::make_tuple(base, other); };
  const nb::exception<InputError> input(module, "InputError", with_base(PyExc_ValueError));
  const nb::exception<Fault> fault(module, "Fault", with_base(PyExc_RuntimeError));
  const nb::exception<ResourceError> resource(module, "ResourceError",
                                              with_base(PyExc_RuntimeError));
}

void bind_catalogue(nb::module_& module) {
  nb::class_<Algorithm>(module, "Algorithm")
      .def_ro("name", &Algorithm::name)
      .def_ro("inputs", &Algorithm::inputs)
      .def_ro("outputs", &Algorithm::outputs)
      .def_prop_ro("parameters",
                   [](const Algorithm& self) { return internal::names_of(self.parameters); })
      .def("resolve", [](const Algorithm& self, const Named<ParameterValue>& given) {
        return resolve(self.parameters, parameters_of(given)).values();
      });
  module.def("algorithms", [] { return internal::names_of(catalogue()); });
  module.def("find_algorithm", &find_algorithm, nb::rv_policy::reference);
  module.def("suggest", [](std::string_view unknown, const std::vector<std::string>& known) {
    return internal::suggest(unknown, known);
  });
}

}  // namespace

DType dtype_named(std::string_view name) {
  return internal::find_named<internal::NumberFormat>(internal::kNumberFormats, name, "dtype")
      .dtype;
}

Parameters parameters_of(const Named<ParameterValue>& values) {
  Parameters parameters;
  for (const auto& [name, value] : values) parameters.set(name, value);
  return parameters;
}

}  // namespace twinrank::apps

NB_MODULE(_native, module) {
  // An exception's traceback can keep bound objects alive past the interpreter's shutdown, which
  // nanobind would report as a leak.
  nanobind::set_leak_warnings(false);
  module.attr("version") = twinrank::internal::version();
  module.def("usable_memory_bytes", &twinrank::internal::usable_memory_bytes);
  twinrank::apps::bind_errors(module);
  twinrank::apps::bind_catalogue(module);
  twinrank::apps::bind_storage(module);
  twinrank::apps::bind_computing(module);
  twinrank::apps::bind_judging(module);
  twinrank::apps::bind_tracing(module);
  twinrank::apps::bind_planning(module);
  twinrank::apps::bind_hosting(module);
  twinrank::apps::bind_recording(module);
}
