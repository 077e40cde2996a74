// Bindings that generate inputs, run an algorithm, and validate outputs. They take or return a
// Fixture, which holds an algorithm's name and every rank's tensors.

#include "bindings.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/float8.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/report_text.h"
#include "twinrank/cuda/backend.h"
#include "twinrank/data/text_file.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/validate/report.h"

namespace twinrank::apps {
namespace {

using validate::ValidationReport;
using Settings = Named<ParameterValue>;

std::unique_ptr<Backend> backend_named(std::string_view name, int threads) {
  if (name == "cuda") return std::make_unique<cuda::Backend>();
  if (name != "sim") internal::refuse("backend is {}; use sim or cuda", internal::in_quotes(name));
  return std::make_unique<simulate::Backend>(simulate::Options{.threads = threads});
}

data::Fixture generate_fixture(const std::string& algorithm, int world_size,
                               const Settings& settings, std::uint64_t seed) {
  const Workload workload =
      make_workload(find_algorithm(algorithm), world_size, parameters_of(settings));
  return {.algorithm = algorithm,
          .producer = fmt::format("{}, seed {}", internal::producer(), seed),
          .problem = generate(workload, seed, simulate::Backend())};
}

std::vector<Arrays> run_fixture(const data::Fixture& fixture, std::string_view backend, int threads,
                                std::string_view arithmetic) {
  Problem problem = fixture.problem;
  problem.arithmetic = parse_arithmetic(arithmetic);
  return backend_named(backend, threads)->run(find_algorithm(fixture.algorithm), problem).outputs;
}

Scaling scaling_named(std::string_view name) {
  struct NamedScaling {
    std::string_view name;
    Scaling scaling;
  };
  static constexpr std::array<NamedScaling, 4> kScalings = {
      {{"tensorwise", Scaling::tensorwise},
       {"rowwise", Scaling::rowwise},
       {"blockwise_1x128", Scaling::blockwise_1x128},
       {"blockwise_128x128", Scaling::blockwise_128x128}}};
  return internal::find_named<NamedScaling>(kScalings, name, "scaling").scaling;
}

/// Runs the operation on one rank, and returns its "values" and "scales".
Arrays quantize_array(const Array& x, std::string_view dtype, std::string_view scaling,
                      bool power_of_two_scales, const std::optional<Array>& scales) try {
  QuantizeOptions options(dtype_named(dtype), scaling_named(scaling));
  options.power_of_two_scales(power_of_two_scales);
  const Algorithm algorithm{.describe = [&](const Rank&, const Parameters&, const Tensors& in) {
    const Float8Tensor result =
        quantize(in.at("x"), QuantizeOptions(options).scales(find_tensor(in, "scales")));
    return Tensors{{"values", result.values()}, {"scales", result.scales()}};
  }};
  Arrays inputs{{"x", x}};
  if (scales) inputs.emplace("scales", *scales);
  return simulate::Backend().run(algorithm, {.inputs = {inputs}}).outputs.front();
} catch (const Fault& misuse) {
  // The description is right, so the fault lies in the caller's arguments.
  throw InputError(misuse.what());
}

/// `name` is what the report calls the fixture.
ValidationReport validate_fixture(const data::Fixture& fixture, const std::string& name,
                                  bool bitwise, const std::optional<std::string>& rounding,
                                  const std::optional<std::string>& arithmetic, bool mean_loss,
                                  bool every_row) {
  validate::AssessOptions options{.bitwise = bitwise};
  if (arithmetic) options.arithmetic = parse_arithmetic(*arithmetic);
  if (rounding) options.rounding = validate::Rounding::parse(*rounding);
  const auto scope = validate::AssessScope().with_mean_loss(mean_loss).with_every_row(every_row);
  return {name, fixture, validate::assess(fixture, simulate::Backend(), options, scope)};
}

}  // namespace

void bind_computing(nb::module_& module) {
  nb::class_<ValidationReport>(module, "Validation")
      .def("report",
           [](const ValidationReport& self) { return std::pair(self.text(), self.json()); })
      .def("write_html",
           [](const ValidationReport& self, const std::filesystem::path& path) {
             data::write_text(path, self.html());
           })
      .def("write_junit", [](const ValidationReport& self, const std::filesystem::path& path) {
        data::write_text(path, self.junit());
      });
  module.def("generate", &generate_fixture, WithoutLock());
  module.def("run", &run_fixture, WithoutLock());
  module.def("quantize", &quantize_array, WithoutLock(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  // `.none()` lets `rounding` and `arithmetic` be None.
  module.def("validate", &validate_fixture, WithoutLock(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg());
  module.def(
      "check_outputs",
      [](const data::Fixture& fixture) { validate::check_outputs(fixture, simulate::Backend()); },
      WithoutLock());
}

}  // namespace twinrank::apps
