// The proposers of alternatives that need no knowledge of an algorithm.

#include "catalogue/hints/alternatives.h"

#include <utility>

namespace twinrank::validate::hints {

Proposer toggles(std::string flag) {
  return [flag = std::move(flag)](const Evidence& evidence) {
    const std::int64_t other = evidence.problem.parameters.flag(flag) ? 0 : 1;
    return std::vector{with_settings(evidence.problem, {{flag, other}})};
  };
}

Proposer chooses(std::string parameter, std::vector<ParameterValue> values) {
  return [parameter = std::move(parameter), values = std::move(values)](const Evidence& evidence) {
    std::vector<Problem> alternatives;
    alternatives.reserve(values.size());
    for (const ParameterValue& value : values) {
      alternatives.push_back(with_settings(evidence.problem, {{parameter, value}}));
    }
    return alternatives;
  };
}

Proposer sets(Parameters settings) {
  return [settings = std::move(settings)](const Evidence& evidence) {
    return std::vector{with_settings(evidence.problem, settings)};
  };
}

Proposer omits(std::vector<std::string> inputs) {
  return [inputs = std::move(inputs)](const Evidence& evidence) {
    Problem problem = evidence.problem;
    for (Arrays& rank : problem.inputs) {
      for (const std::string& name : inputs) rank.erase(name);
    }
    return std::vector{std::move(problem)};
  };
}

Problem with_settings(Problem problem, const Parameters& settings) {
  for (const auto& [name, value] : settings.values()) problem.parameters.set(name, value);
  return problem;
}

}  // namespace twinrank::validate::hints
