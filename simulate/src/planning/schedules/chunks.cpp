#include "planning/schedules/chunks.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <tuple>

#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {

std::vector<std::int64_t> balanced_layers(std::int64_t layers, int chunks,
                                          std::int64_t head_layers) {
  const std::int64_t most = internal::divide_up(layers, chunks);
  std::vector<std::int64_t> counts(chunks, most);
  std::int64_t spare = (most * chunks) - layers;
  const std::int64_t for_head = std::min({spare, most, std::max<std::int64_t>(head_layers, 1)});
  counts.back() -= for_head;
  spare -= for_head;
  for (std::int64_t chunk = 0; chunk < spare; ++chunk) --counts[chunk];
  return counts;
}

std::vector<std::int64_t> with_room_for_head(std::vector<std::int64_t> counts,
                                             const PipelineShape& shape, double head_layers) {
  constexpr double kLeastGain = 1.03;
  const int last = shape.chunks() - 1;
  const auto busiest_stage = [&](const std::vector<std::int64_t>& layers) {
    std::vector<double> loads(shape.stages);
    loads[shape.stage_of(last)] = head_layers;
    for (int chunk = 0; chunk <= last; ++chunk)
      loads[shape.stage_of(chunk)] += static_cast<double>(layers[chunk]);
    return std::ranges::max(loads);
  };
  // The shortest chunk of another stage takes each layer. Later stages have more memory to spare.
  const auto priority = [&](const std::vector<std::int64_t>& layers, int chunk) {
    return std::tuple(shape.stage_of(chunk) == shape.stage_of(last), layers[chunk], -chunk);
  };
  double least_load = busiest_stage(counts) / kLeastGain;
  for (std::vector<std::int64_t> moved = counts; shape.stages > 1 && moved.back() > 0;) {
    --moved.back();
    ++moved[std::ranges::min(std::views::iota(0, last), {},
                             std::bind_front(priority, std::cref(moved)))];
    if (const double load = busiest_stage(moved); load < least_load)
      std::tie(counts, least_load) = std::pair(moved, load);
  }
  return counts;
}

}  // namespace twinrank::simulate
