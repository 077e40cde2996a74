#include "planning/schedules/chunks.h"

#include <algorithm>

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

}  // namespace twinrank::simulate
