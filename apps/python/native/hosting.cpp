// The C++ side of `twinrank.torch`. Each rank is "hosted": a thread or a process runs the user's
// PyTorch code, and hands only its communication to twinrank.

#include "bindings.h"
#include "twinrank/simulate/internal/hosted.h"

namespace twinrank::apps {
namespace {

using internal::HostedRank;
using simulate::HostedRun;
using Count = std::int64_t;

/// Sends and receives one-dimensional tensors. Each send is a peer and its data. Each receive is a
/// peer, a dtype's name and a count of elements.
internal::Pending exchange_vectors(
    const HostedRank& rank, const Group& group, const std::vector<std::pair<int, Array>>& sends,
    const std::vector<std::tuple<int, std::string_view, Count>>& receives) {
  std::vector<Receive> typed;
  typed.reserve(receives.size());
  for (const auto& [peer, dtype, count] : receives)
    typed.push_back({peer, {dtype_named(dtype), {count}}});
  return rank.exchange(group, sends, typed);
}

void bind_hosted_rank(nb::module_& module) {
  nb::enum_<Reduction>(module, "Reduction")
      .value("sum", Reduction::sum)
      .value("mean", Reduction::mean)
      .value("max", Reduction::max)
      .value("min", Reduction::min)
      .value("product", Reduction::product);
  // Python only passes these two back to C++, so they have no methods.
  const nb::class_<Group> group(module, "Group");
  const nb::class_<internal::StreamEvent> event(module, "StreamEvent");
  nb::class_<internal::Pending>(module, "Pending")
      .def("end", [](const internal::Pending& self) { return self.end; })
      .def("values", &internal::Pending::values);
  nb::class_<HostedRank>(module, "HostedRank")
      .def("locate", &HostedRank::locate)
      .def("group", &HostedRank::group)
      // `.none()` lets the last argument, the root, be None. With a root, the call is a reduce.
      .def("all_reduce", &HostedRank::all_reduce, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("reduce_scatter", &HostedRank::reduce_scatter)
      .def("all_gather", &HostedRank::all_gather)
      .def("broadcast", &HostedRank::broadcast)
      .def("all_to_all", &HostedRank::all_to_all)
      .def("exchange", &exchange_vectors)
      .def("has_finished", &HostedRank::has_finished)
      .def("mark_returned", &HostedRank::mark_returned);
}

HostedRank& rank_of(HostedRun& self, int index) { return self.world().rank(index); }

std::vector<int> advance(HostedRun& self, const std::vector<int>& ranks) {
  return self.world().advance(ranks);
}

}  // namespace

void bind_hosting(nb::module_& module) {
  bind_hosted_rank(module);
  nb::class_<HostedRun>(module, "HostedRun")
      .def(nb::init</*world_size*/ int>())
      .def("rank", &rank_of, nb::rv_policy::reference_internal)
      .def("advance", &advance, WithoutLock())
      .def("require_done", [](HostedRun& self) { self.world().require_done(); });
}

}  // namespace twinrank::apps
