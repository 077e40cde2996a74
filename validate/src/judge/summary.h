#pragma once

// Turns the wrong elements that shard.h has marked into the figures of a report.

#include "judge/layout.h"
#include "judge/shard.h"

namespace twinrank::validate {

/// Computes an output's verdict, error statistics and error map: all but its name and findings.
OutputAssessment summarise(const Shards& shards, const Layout& layout);

}  // namespace twinrank::validate
