#include "planning/layers/units.h"

#include <algorithm>

namespace twinrank::simulate {

ModelUnits::ModelUnits(const Model& model) : architecture(internal::architecture_of(model)) {
  const auto append = [&](const Unit& unit) {
    order.push_back(std::ranges::find(distinct, unit) - distinct.begin());
    if (order.back() == distinct.size()) distinct.push_back(unit);
  };
  append({Unit::Role::embedding});
  for (const internal::Layer& layer : architecture.layers) append({Unit::Role::layer, layer});
  append({Unit::Role::head});
  for (const internal::Layer& layer : architecture.mtp_layers) {
    append({Unit::Role::mtp_layer, layer});
    append({Unit::Role::mtp_head});
  }
  if (architecture.tied_embeddings || !architecture.mtp_layers.empty()) {
    embedding_copy = distinct.size();
    distinct.push_back({Unit::Role::embedding_copy});
  }
}

const internal::Moe* ModelUnits::moe() const {
  for (const Unit& unit : distinct) {
    for (const internal::Block& block : unit.blocks) {
      if (const auto* found = std::get_if<internal::Moe>(&block)) return found;
    }
  }
  return nullptr;
}

}  // namespace twinrank::simulate
