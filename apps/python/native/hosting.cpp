#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/text_file.h"
#include "twinrank/simulate/internal/hosted.h"

namespace twinrank::apps {
namespace {

using internal::HostedRank;
using Count = std::int64_t;

struct NamedRun {
  NamedRun(int world_size, std::uint64_t seed, const std::optional<std::string>& cluster_name)
      : cluster(cluster_name ? std::optional(data::load_cluster(*cluster_name)) : std::nullopt),
        run(world_size, seed, cluster) {}

  std::optional<Cluster> cluster;
  simulate::HostedRun run;
};

internal::Pending exchange_vectors(
    const HostedRank& rank, const Group& group, const std::vector<std::pair<int, Array>>& sends,
    const std::vector<std::tuple<int, std::string_view, Count>>& receives) {
  std::vector<Receive> typed;
  typed.reserve(receives.size());
  for (const auto& [peer, dtype, count] : receives)
    typed.push_back({peer, {dtype_named(dtype), {count}}});
  return rank.exchange(group, sends, typed);
}

void note_kernel(const HostedRank& rank, std::string_view dtype, double flops, double bytes) {
  rank.note(op::Work{.flops = flops, .memory_traffic_bytes = bytes, .dtype = dtype_named(dtype)});
}

void note_products(const HostedRank& rank, std::string_view dtype, Count count, Count m, Count n,
                   Count k) {
  rank.note(simulate::priced_products({dtype_named(dtype), m, n, k}, count));
}

/// The shapes are [batch, heads, tokens, head_dim].
void note_attention(const HostedRank& rank, std::string_view dtype, const std::vector<Count>& q,
                    const std::vector<Count>& k, bool causal, bool backward) {
  rank.note(simulate::priced_attention(
      {dtype_named(dtype), q.at(0), q.at(2), k.at(2), q.at(1), k.at(1), q.at(3), backward},
      causal));
}

void bind_hosted_rank(nb::module_& module) {
  nb::enum_<Reduction>(module, "Reduction")
      .value("sum", Reduction::sum)
      .value("mean", Reduction::mean)
      .value("max", Reduction::max)
      .value("min", Reduction::min)
      .value("product", Reduction::product);
  const nb::class_<Group> group(module, "Group");
  nb::class_<internal::Pending>(module, "Pending").def("values", &internal::Pending::values);
  nb::class_<HostedRank>(module, "HostedRank")
      .def("locate", &HostedRank::locate)
      .def("group", &HostedRank::group)
      .def("all_reduce", &HostedRank::all_reduce, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("reduce_scatter", &HostedRank::reduce_scatter)
      .def("all_gather", &HostedRank::all_gather)
      .def("broadcast", &HostedRank::broadcast)
      .def("all_to_all", &HostedRank::all_to_all)
      .def("exchange", &exchange_vectors)
      .def("note_kernel", &note_kernel)
      .def("note_products", &note_products)
      .def("note_attention", &note_attention)
      .def("wait", &HostedRank::wait, WithoutLock())
      .def("peek", &HostedRank::peek, WithoutLock());
}

/// The rank's handle keeps the run alive, since a user's objects may outlive it.
void host_rank(nb::pointer_and_handle<NamedRun> self, int rank, const nb::callable& body) {
  const nb::gil_scoped_release while_waiting;
  self.p->run.world().host(rank, [&](HostedRank& hosted) {
    const nb::gil_scoped_acquire while_running;
    body(nb::cast(&hosted, nb::rv_policy::reference_internal, self.h));
  });
}

std::pair<std::string, std::string> predict_run(NamedRun& self, Count peak_memory_bytes,
                                                const std::vector<std::string>& warnings,
                                                const std::optional<std::filesystem::path>& trace) {
  constexpr int kTracedRanks = 64;
  Prediction prediction = self.run.predict(peak_memory_bytes, trace ? kTracedRanks : 0);
  prediction.warnings.insert(prediction.warnings.end(), warnings.begin(), warnings.end());
  if (trace) data::write_text(*trace, simulate::perfetto_timeline(prediction));
  return prediction_report(prediction, self.cluster.value_or(Cluster{}));
}

}  // namespace

void bind_hosting(nb::module_& module) {
  // Not an Exception, so that a rank's `except Exception` lets it pass.
  const nb::exception<internal::Stopped> stopped(module, "Stopped", PyExc_BaseException);
  bind_hosted_rank(module);
  nb::class_<NamedRun>(module, "HostedRun")
      .def(nb::init<int, std::uint64_t, const std::optional<std::string>&>(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("host", &host_rank)
      .def(
          "run", [](NamedRun& self) { self.run.world().run(); }, WithoutLock())
      .def("stop", [](NamedRun& self) { self.run.world().stop(); })
      .def("abandon", [](NamedRun& self, int rank) { self.run.world().abandon(rank); })
      .def("predict", &predict_run, WithoutLock(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace twinrank::apps
