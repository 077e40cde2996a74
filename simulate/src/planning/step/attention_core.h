#pragma once

#include "planning/step/layout.h"
#include "planning/step/tape.h"
#include "twinrank/core/rank.h"

namespace twinrank::simulate {

/// One rank's q and k, as [micro-batch, tokens, heads, head_dim].
struct HeadShapes {
  Shape q, k;
};

/// Causal attention over a group's tokens, from their projections side by side to [tokens, width].
Tensor attention_core(const Rank& rank, const Group& group, const Layout& layout,
                      const HeadShapes& shapes, bool has_dropout, Tensor qkv, Tape& tape);

}  // namespace twinrank::simulate
