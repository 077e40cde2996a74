#pragma once

// A plan in each of its forms.

#include <string>

#include "reports/report.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::apps {

/// A plan, with the question that it answers.
struct Planned {
  const Cluster& cluster_of(const simulate::Candidate& candidate) const {
    return options.offers[candidate.offer].cluster;
  }
  double room_bytes(const simulate::Candidate& candidate) const {
    return cluster_of(candidate).gpu.memory_bytes - options.reserved_bytes;
  }
  /// The answer that is explained in full.
  const simulate::Answer& featured() const { return plan.answers.back(); }
  const simulate::Candidate& best() const { return plan.candidates[featured().best]; }

  /// "llama-3-70b", or an algorithm's name.
  std::string subject;
  /// A sentence on its sizes.
  std::string question;
  /// The same for scripts.
  Json facts = Json::object();
  /// Which makes it again.
  std::string command;
  simulate::PlanOptions options;
  simulate::Plan plan;
};

/// A short table, and JSON that has everything.
Report plan_report(const Planned& planned);
std::string plan_csv(const Planned& planned);
std::string plan_html(const Planned& planned);

}  // namespace twinrank::apps
