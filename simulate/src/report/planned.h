#pragma once

// A plan in each of its forms.

#include <string>
#include <utility>
#include <vector>

#include "twinrank/simulate/planning.h"

namespace twinrank::simulate::report {

/// A plan, with the question that it answers.
struct Planned {
  const Cluster& cluster_of(const Candidate& candidate) const {
    return options.offers[candidate.offer].cluster;
  }
  double room_bytes(const Candidate& candidate) const {
    return cluster_of(candidate).gpu.memory_bytes - options.reserved_bytes;
  }
  /// The answer that is explained in full.
  const Answer& featured() const { return plan.answers.back(); }
  const Candidate& best() const { return plan.candidates[featured().best]; }

  /// "llama-3-70b", or an algorithm's name.
  std::string subject;
  /// A sentence on its sizes.
  std::string question;
  /// The same for scripts.
  std::vector<std::pair<std::string, ParameterValue>> facts;
  /// Which makes it again.
  std::string command;
  PlanOptions options;
  Plan plan;
};

std::string plan_text(const Planned& planned);
std::string plan_json(const Planned& planned);
std::string plan_csv(const Planned& planned);
std::string plan_html(const Planned& planned);

}  // namespace twinrank::simulate::report
