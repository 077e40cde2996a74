// The settings and positions that both passes of an attention head's reference start from.

#include "catalogue/references/attention_head.h"

#include <cmath>
#include <numeric>

#include "catalogue/references/references.h"

namespace twinrank::validate::references {

AttentionSettings AttentionSettings::of(const Request& request) {
  const Parameters& parameters = request.parameters;
  // q and k are [batch, seq, heads, head_dim].
  const Shape& q = request.inputs.front().at("q").shape();
  const Shape& k = request.inputs.front().at("k").shape();
  require(q[2] % k[2] == 0, "kv_heads does not divide heads");
  return {.precision = request.precision_of("q"),
          .mask = ReferenceMask::of(parameters, request.inputs),
          .scale = parameters.contains("softmax_scale") ? parameters.number("softmax_scale")
                                                        : std::pow(q[3], -0.5),
          .softcap = parameters.number("softcap"),
          .heads_per_kv_head = q[2] / k[2]};
}

std::vector<std::int64_t> every_position(std::int64_t tokens) {
  std::vector<std::int64_t> positions(tokens);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

}  // namespace twinrank::validate::references
