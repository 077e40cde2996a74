#pragma once

#include "assess/layout.h"
#include "assess/shard.h"

namespace twinrank::validate {

/// All of an output's assessment but its name and findings, for one that is not identical.
OutputAssessment summarise(const Shards& shards, const Layout& layout);

}  // namespace twinrank::validate
