#pragma once

#include <map>
#include <vector>

#include "twinrank/core/internal/trace/script_recorder.h"

namespace twinrank::trace {

struct SharedPrograms {
  std::vector<Program> programs;
  std::vector<int> program_of_rank;
};

/// As `ScriptRecorder::finish` describes.
SharedPrograms share_programs(std::map<int, RecordedRank> ranks, std::vector<int> representatives);

}  // namespace twinrank::trace
