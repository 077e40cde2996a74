// Bindings for recording a PyTorch script's trace: its kinds of kernel, and each rank's steps.

#include "bindings.h"
#include "twinrank/core/internal/trace/script_recorder.h"
#include "twinrank/simulate/internal/hosted.h"

namespace twinrank::apps {
namespace {

using Sizes = std::vector<std::int64_t>;
using trace::Index;
using trace::ProgramBuilder;
using trace::ScriptRecorder;
using trace::Types;

/// Each is a stream, and how many of its steps must have ended.
using Waits = std::vector<std::pair<std::uint32_t, std::uint32_t>>;
/// Each is a peer, and the index of a type.
using Messages = std::vector<std::pair<int, Index>>;

TensorType tensor_type_of(std::string_view dtype, const Sizes& shape) {
  return {dtype_named(dtype), Shape(shape)};
}

/// `dtypes` are those of a, b and the result. Each problem is m, n, k and a count.
trace::Gemm gemm_of(const std::vector<std::string>& dtypes, const std::vector<Sizes>& problems,
                    bool grouped, bool block_scaled) {
  trace::Gemm gemm{.a_dtype = dtype_named(dtypes.at(0)),
                   .b_dtype = dtype_named(dtypes.at(1)),
                   .out_dtype = dtype_named(dtypes.at(2)),
                   .grouped = grouped,
                   .block_scaled = block_scaled};
  for (const Sizes& each : problems) {
    gemm.problems.push_back({each.at(0), each.at(1), each.at(2), each.at(3)});
  }
  return gemm;
}

/// `q` and `v` are the shapes [batch, heads, tokens, head_dim].
trace::Attention attention_over(std::string_view dtype, const Sizes& q, const Sizes& v, bool causal,
                                std::int64_t sliding_window, Sizes document_starts, bool backward) {
  return {.dtype = dtype_named(dtype),
          .batch = q.at(0),
          .heads = q.at(1),
          .kv_heads = v.at(1),
          .head_dim = q.at(3),
          .value_dim = v.at(3) == q.at(3) ? 0 : v.at(3),
          .queries = q.at(2),
          .keys = v.at(2),
          .causal = causal,
          .sliding_window = sliding_window,
          .document_starts = std::move(document_starts),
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
  nb::class_<trace::Gemm>(module, "Gemm").def(nb::new_(&gemm_of));
  nb::class_<trace::Attention>(module, "Attention").def(nb::new_(&attention_over));
  nb::class_<trace::Convolution>(module, "Convolution").def(nb::new_(&convolution_over));
  nb::class_<trace::HostCopy>(module, "HostCopy").def(nb::init<TensorType, /*to_host*/ bool>());
  nb::class_<trace::Fused>(module, "Fused")
      .def(nb::init<std::vector<trace::MathKernel>, Types, Types>());
}

using TorchKernel =
    std::variant<trace::Elementwise, trace::Gather, trace::Scatter, trace::Gemm, trace::Attention,
                 trace::Convolution, trace::HostCopy, trace::Fused>;

template <typename Record>
std::vector<Record> records_of(const auto& pairs) {
  std::vector<Record> records;
  records.reserve(pairs.size());
  for (const auto& [first, second] : pairs) records.push_back({first, second});
  return records;
}

void add_kernel_step(ProgramBuilder& self, Index site, const Waits& waits, int stream, Index kernel,
                     bool is_recomputed) {
  self.add_kernel({site, records_of<trace::Wait>(waits), stream}, kernel, is_recomputed);
}

void add_wait_step(ProgramBuilder& self, Index site, const Waits& waits, int stream,
                   trace::Step::Kind kind) {
  self.add_wait({site, records_of<trace::Wait>(waits), stream}, kind);
}

/// The two lists of rows are empty, unless it is an all-to-all.
void add_collective_step(ProgramBuilder& self, Index site, const Waits& waits, Index group,
                         const std::string& kind, Index type, Reduction reduction, int root,
                         const Sizes& send_rows, const Sizes& receive_rows) {
  trace::Collective collective{group, parse_collective(kind), reduction, type, root};
  if (collective.kind == Collective::all_to_all) {
    collective.send_rows = trace::SplitSizes(send_rows);
    collective.receive_rows = trace::SplitSizes(receive_rows);
  }
  self.add_collective({site, records_of<trace::Wait>(waits)}, std::move(collective));
}

void add_exchange_step(ProgramBuilder& self, Index site, const Waits& waits, Index group,
                       bool is_relative, const Messages& sends, const Messages& receives) {
  self.add_exchange({site, records_of<trace::Wait>(waits)}, group,
                    is_relative ? trace::Peers::relative : trace::Peers::absolute,
                    records_of<trace::Message>(sends), records_of<trace::Message>(receives));
}

void set_allocation_use(ProgramBuilder& self, Index allocation, std::string_view kind,
                        std::optional<Index> module, std::uint16_t stream) {
  const auto& names = trace::kMemoryKindNames;
  const auto* const found = std::ranges::find(names, kind);
  if (found == names.end()) throw nb::value_error("unknown kind of memory");
  self.set_use(allocation, {module.value_or(trace::kNone), stream,
                            static_cast<trace::MemoryKind>(found - names.begin())});
}

void bind_program_builder(nb::module_& module) {
  nb::enum_<trace::Step::Kind>(module, "WaitKind")
      .value("synchronize", trace::Step::Kind::synchronize)
      .value("untimed_wait", trace::Step::Kind::untimed_wait)
      .value("optimizer_step", trace::Step::Kind::optimizer_step);
  nb::class_<ProgramBuilder>(module, "ProgramBuilder")
      .def("add_kernel", &add_kernel_step)
      .def("add_wait", &add_wait_step)
      .def("add_collective", &add_collective_step)
      .def("add_exchange", &add_exchange_step)
      .def("add_allocation_step", &ProgramBuilder::add_allocation_step)
      .def("allocate", [](ProgramBuilder& self, std::string_view dtype,
                          std::int64_t elements) { self.allocate(dtype_named(dtype), elements); })
      .def("set_use", &set_allocation_use, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("free", &ProgramBuilder::free)
      .def("forget_kernels_and_memory", &ProgramBuilder::forget_kernels_and_memory);
}

/// Without representatives, no program is shared.
Trace finish_recording(ScriptRecorder& self, std::optional<std::vector<int>> representatives,
                       std::string name, std::vector<std::string> warnings,
                       std::optional<trace::GpuScript> script) {
  const auto data =
      representatives ? self.finish(*std::move(representatives)) : self.finish_unshared();
  data->name = std::move(name);
  data->warnings = std::move(warnings);
  data->script = std::move(script);
  return Trace(data);
}

}  // namespace

void bind_recording(nb::module_& module) {
  bind_kernels(module);
  bind_program_builder(module);
  nb::class_<trace::GpuScript>(module, "GpuScript")
      .def(nb::init<bool, std::int64_t, std::vector<std::string>>());
  nb::class_<simulate::RankDifference>(module, "RankDifference")
      .def_ro("is_identical", &simulate::RankDifference::is_identical)
      .def_ro("communicates_alike", &simulate::RankDifference::communicates_alike)
      .def_ro("more_time", &simulate::RankDifference::more_time)
      .def_ro("more_memory", &simulate::RankDifference::more_memory);
  nb::class_<ScriptRecorder>(module, "ScriptRecorder")
      .def(nb::init</*world_size*/ int>())
      .def("call_site",
           [](ScriptRecorder& self, std::string function, std::string file, std::uint32_t line) {
             return self.call_site({std::move(function), std::move(file), line});
           })
      .def("kernel",
           [](ScriptRecorder& self, const TorchKernel& kernel) {
             return std::visit([&](const auto& kind) { return self.kernel(kind); }, kernel);
           })
      .def("type", &ScriptRecorder::type)
      .def("module", &ScriptRecorder::module)
      .def("builder", &ScriptRecorder::builder, nb::keep_alive<0, 1>())
      .def("add_group", &ScriptRecorder::add_group)
      .def("compare", &simulate::compare_ranks)
      .def("finish", &finish_recording, nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace twinrank::apps
