#pragma once

#include "judge/layout.h"
#include "judge/shard.h"

namespace twinrank::validate {

/// Computes an output's verdict, error statistics and error map: all but its name and findings.
OutputAssessment summarise(const Shards& shards, const Layout& layout);

}  // namespace twinrank::validate
