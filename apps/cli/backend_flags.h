#pragma once

// The flags that choose a back end and set it up.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "command.h"
#include "twinrank/core/backend.h"
#include "twinrank/core/cluster.h"

namespace twinrank::apps {

/// `flags`, and then those that `backend_from` reads.
std::vector<Flag> with_backend_flags(std::vector<Flag> flags);

struct ChosenBackend {
  std::string name;
  std::unique_ptr<Backend> backend;
  /// Of several processes, all get every result, and only the first reports and writes files.
  bool reports = true;
};

/// What a command wants of a back end besides outputs.
struct Wanted {
  /// The simulator predicts the time there.
  std::optional<Cluster> cluster;
  /// GPUs measure their time.
  bool measured = false;
  /// The simulator tells it the share of a run that is done.
  std::function<void(double)> progress;
};

ChosenBackend backend_from(const Arguments& arguments, const Wanted& wanted = {});

/// What a process that does not report returns. A launcher would end the one that does as soon as
/// another failed, so its status is always `fine`.
inline Report silence() { return {.json = nullptr}; }

}  // namespace twinrank::apps
