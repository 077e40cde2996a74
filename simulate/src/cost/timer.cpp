#include "cost/timer.h"

#include <algorithm>
#include <cmath>

#include "cost/roofline.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

using internal::refuse;
using internal::Step;

void check_cluster(const Cluster& cluster) {
  const auto require_positive = [&](std::string_view field, double value) {
    if (!(value > 0)) {
      refuse("cluster {}: {} is {}; make it positive", internal::in_quotes(cluster.name), field,
             value);
    }
  };
  require_positive("gpus_per_nvlink_domain", cluster.gpus_per_nvlink_domain);
  require_positive("gpu.tensor_flops_per_second", cluster.gpu.tensor_flops_per_second);
  require_positive("gpu.float32_flops_per_second", cluster.gpu.float32_flops_per_second);
  require_positive("gpu.memory_bytes_per_second", cluster.gpu.memory_bytes_per_second);
  require_positive("gpu.host_bytes_per_second", cluster.gpu.host_bytes_per_second);
  require_positive("gpu.compute_efficiency", cluster.gpu.compute_efficiency);
  require_positive("gpu.memory_efficiency", cluster.gpu.memory_efficiency);
  require_positive("nvlink.bytes_per_second", cluster.nvlink.bytes_per_second);
  require_positive("nvlink.efficiency", cluster.nvlink.efficiency);
  require_positive("network.bytes_per_second", cluster.network.bytes_per_second);
  require_positive("network.efficiency", cluster.network.efficiency);
}

Picoseconds after(Picoseconds start, double seconds) {
  constexpr std::chrono::duration<double> kLongest = std::chrono::days(100);
  if (!(start + std::chrono::duration<double>(seconds) < kLongest)) {
    refuse("the predicted time is over 100 days, which is the limit; use smaller sizes");
  }
  return start + Picoseconds(std::llround(seconds * 1e12));
}

}  // namespace

Timer::Timer(const Cluster& cluster, int world_size, internal::Executor& values)
    : cluster_(&cluster), network_(cluster), ranks_(world_size), values_(&values) {
  check_cluster(cluster);
}

Timer::StreamClock& Timer::stream_of(const Step& step) {
  std::vector<StreamClock>& streams = ranks_[step.rank].streams;
  if (step.end.stream >= std::ssize(streams)) streams.resize(step.end.stream + 1);
  return streams[step.end.stream];
}

Picoseconds Timer::start_of(const Step& step) {
  Picoseconds start = stream_of(step).ends[step.end.steps - 1];
  for (const internal::Milestone& wait : step.waits) {
    start = std::max(start, ranks_[step.rank].streams[wait.stream].ends[wait.steps]);
  }
  return start;
}

void Timer::compute(std::span<internal::Chain> chains) {
  for (const internal::Chain& chain : chains) {
    for (const Step& step : chain) {
      const Picoseconds start = start_of(step);
      const Picoseconds end =
          after(start, compute_seconds(std::get<op::Compute>(step.operation), cluster_->gpu));
      stream_of(step).ends.push_back(end);
      ranks_[step.rank].compute_time += end - start;
    }
  }
  values_->compute(chains);
}

void Timer::meet(std::span<const internal::Meeting> meetings) {
  for (const internal::Meeting& meeting : meetings) {
    Picoseconds start{};
    for (const Step* step : meeting) start = std::max(start, start_of(*step));
    const CollectiveCost cost = network_.cost_of(meeting);
    for (std::size_t i = 0; i < meeting.size(); ++i) {
      stream_of(*meeting[i]).ends.push_back(after(start, cost.seconds[i]));
    }
    ranks_[meeting.front()->rank].traffic += cost.traffic;
  }
  values_->meet(meetings);
}

Timer::StreamClock& Timer::enter_exchange(const Step& step) {
  StreamClock& stream = stream_of(step);
  if (std::ssize(stream.ends) == step.end.steps) {
    stream.ends.emplace_back();
    stream.load = network_.load_of(step);
    ranks_[step.rank].traffic += stream.load.sent;
  }
  return stream;
}

void Timer::transfer(const internal::Transfer& transfer) {
  const Step& sender = *transfer.sender;
  const Step& receiver = *transfer.receiver;
  StreamClock& from = enter_exchange(sender);
  StreamClock& to = enter_exchange(receiver);
  const Picoseconds end =
      after(std::max(start_of(sender), start_of(receiver)),
            network_.message_seconds(sender.rank, receiver.rank, from.load, to.load));
  from.ends.back() = std::max(from.ends.back(), end);
  to.ends.back() = std::max(to.ends.back(), end);
  values_->transfer(transfer);
}

Prediction Timer::prediction(std::int64_t peak_memory_bytes) const {
  Prediction prediction{.peak_memory_bytes = peak_memory_bytes};
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    for (const StreamClock& stream : ranks_[rank].streams) {
      if (stream.ends.back() > prediction.time) {
        prediction.time = stream.ends.back();
        prediction.slowest_rank = rank;
      }
    }
    prediction.nvlink_traffic_bytes += ranks_[rank].traffic.nvlink;
    prediction.network_traffic_bytes += ranks_[rank].traffic.network;
  }
  prediction.compute_time = ranks_[prediction.slowest_rank].compute_time;
  return prediction;
}

}  // namespace twinrank::simulate
