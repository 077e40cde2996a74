// Bindings for traces. A trace lists every rank's kernels and messages, without values or times.
// Python builds the kernels for a PyTorch program's trace, records or saves a trace, and asks for a
// trace's predicted time and memory on a cluster.

#include "bindings.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/trace/kernel.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/fixture.h"
#include "twinrank/data/internal/file_uses.h"
#include "twinrank/data/text_file.h"
#include "twinrank/data/traces.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/simulate/report.h"

namespace twinrank::apps {
namespace {

using Sizes = std::vector<std::int64_t>;
using trace::Types;

TensorType tensor_type_of(std::string_view dtype, const Sizes& shape) {
  return {dtype_named(dtype), Shape(shape)};
}

trace::Gemm batched_gemm(std::string_view dtype_name, std::int64_t count, std::int64_t m,
                         std::int64_t n, std::int64_t k) {
  const DType dtype = dtype_named(dtype_name);
  return {.problems = {{.m = m, .n = n, .k = k, .count = count}},
          .a_dtype = dtype,
          .b_dtype = dtype,
          .out_dtype = dtype};
}

/// `q` and `k` are the shapes [batch, heads, tokens, head_dim].
trace::Attention attention_over(std::string_view dtype, const Sizes& q, const Sizes& k, bool causal,
                                bool backward) {
  return {.dtype = dtype_named(dtype),
          .batch = q.at(0),
          .heads = q.at(1),
          .kv_heads = k.at(1),
          .head_dim = q.at(3),
          .queries = q.at(2),
          .keys = k.at(2),
          .causal = causal,
          .backward = backward};
}

/// `passes` is how many of the output, the input's gradient and the weight's gradient it computes.
trace::Convolution convolution_over(std::string_view dtype, const Sizes& activation,
                                    const Sizes& weight, std::int64_t passes, Types inputs,
                                    Types outputs) {
  return {.dtype = dtype_named(dtype),
          .activation_shape = Shape(activation),
          .weight_shape = Shape(weight),
          .passes = passes,
          .inputs = std::move(inputs),
          .outputs = std::move(outputs)};
}

/// Where a constructor takes two `Types`, they are the types of the kernel's inputs and outputs.
void bind_kernels(nb::module_& module) {
  nb::class_<TensorType>(module, "TensorType").def(nb::new_(&tensor_type_of));
  nb::class_<trace::Elementwise>(module, "Elementwise").def(nb::init<Types, Types>());
  nb::class_<trace::Gather>(module, "Gather").def(nb::init<Types, Types>());
  nb::class_<trace::Scatter>(module, "Scatter").def(nb::init<Types, Types>());
  nb::class_<trace::Gemm>(module, "Gemm").def(nb::new_(&batched_gemm));
  nb::class_<trace::Attention>(module, "Attention").def(nb::new_(&attention_over));
  nb::class_<trace::Convolution>(module, "Convolution").def(nb::new_(&convolution_over));
  nb::class_<trace::Fused>(module, "Fused")
      .def(nb::init<std::vector<trace::MathKernel>, Types, Types>());
}

/// Records a built-in algorithm from its sizes alone, without computing any value.
Trace trace_of_sizes(std::string_view name, int world_size, const Named<ParameterValue>& settings) {
  const Algorithm& algorithm = find_algorithm(name);
  return record_trace(algorithm, make_workload(algorithm, world_size, parameters_of(settings)));
}

/// Records a run on the fixture's inputs, so that sizes which depend on the data, such as an MoE's
/// routing, are the real ones.
Trace trace_of_values(const data::Fixture& fixture) {
  return simulate::Backend().record_trace(find_algorithm(fixture.algorithm), fixture.problem);
}

/// Gives the text and the JSON from which Python makes an `Estimate`.
std::pair<std::string, std::string> estimate_report(
    const Trace& trace, const Cluster& cluster,
    const std::optional<std::filesystem::path>& timeline) {
  constexpr int kTimelineRanks = 64;
  const Prediction prediction =
      simulate::estimate_trace(trace, cluster, {.trace_ranks = timeline ? kTimelineRanks : 0});
  if (timeline) data::write_text(*timeline, simulate::perfetto_timeline(prediction));
  const simulate::EstimateReport report(trace, prediction, cluster);
  return {report.text(), report.json()};
}

}  // namespace

void bind_tracing(nb::module_& module) {
  bind_kernels(module);
  const nb::class_<Trace> trace(module, "Trace");
  nb::class_<Gpu>(module, "Gpu")
      .def_ro("name", &Gpu::name)
      .def_ro("architecture", &Gpu::architecture)
      .def_ro("multiprocessors", &Gpu::multiprocessors)
      .def_ro("memory_bytes", &Gpu::memory_bytes);
  nb::class_<Cluster>(module, "Cluster")
      .def_ro("gpu", &Cluster::gpu)
      .def_ro("gpus_per_node", &Cluster::gpus_per_node);
  module.def("load_cluster", [](const std::string& name) { return data::load_cluster(name); });
  module.def("trace_of_sizes", &trace_of_sizes, WithoutLock());
  module.def("trace_of_values", &trace_of_values, WithoutLock());
  module.def("names_saved_trace", [](const std::filesystem::path& argument) {
    return data::names_saved_trace(argument);
  });
  module.def("read_trace", &data::read_trace, WithoutLock());
  module.def("write_trace", &data::write_trace, WithoutLock());
  // `.none()` lets the last argument, the timeline's path, be None.
  module.def("estimate", &estimate_report, WithoutLock(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace twinrank::apps
