#pragma once

// A model as an ordered list of units, in FSDP's sense: the embedding, each layer, the head, and a
// layer and a head for each further token of multi-token prediction. Equal units are recorded and
// priced once.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "twinrank/core/internal/architecture.h"

namespace twinrank::simulate {

struct Unit {
  enum class Role : std::uint8_t { embedding, layer, head, mtp_layer, mtp_head, embedding_copy };

  bool operator==(const Unit&) const = default;
  /// Whether activation checkpointing can cover it.
  bool is_layer() const { return role == Role::layer || role == Role::mtp_layer; }

  Role role = Role::layer;
  internal::Layer blocks;
};

/// An index into `ModelUnits::distinct`.
using UnitId = std::size_t;

struct ModelUnits {
  explicit ModelUnits(const Model& model);

  std::int64_t layers() const { return std::ssize(architecture.layers); }
  /// The model's first MoE block, or null if it is dense. All of its MoE blocks are alike.
  const internal::Moe* moe() const;

  internal::Architecture architecture;
  std::vector<Unit> distinct;
  /// In the order of the forward pass, so layer i is at index i + 1.
  std::vector<UnitId> order;
  /// A tied head and multi-token prediction use the embedding's table. On another pipeline stage
  /// than the embedding they need a copy, which is this unit. It is not in `order`.
  std::optional<UnitId> embedding_copy;
};

}  // namespace twinrank::simulate
