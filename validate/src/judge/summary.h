#pragma once

// Summarises an output's errors, after `Shard::judge_together` has marked its wrong elements.

#include "judge/layout.h"
#include "judge/shard.h"

namespace twinrank::validate {

/// Computes an output's verdict, its error statistics and its map of errors by rank and position.
/// That fills in every field of OutputAssessment except `name` and `findings`.
OutputAssessment summarise(const Shards& shards, const Layout& layout);

}  // namespace twinrank::validate
