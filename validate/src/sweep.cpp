#include "twinrank/validate/sweep.h"

#include <algorithm>
#include <utility>

#include "judge.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::validate {
namespace {

/// All that is needed to draw a problem again.
struct Case {
  int world_size = 1;
  std::uint64_t seed = 0;
  Arithmetic arithmetic = Arithmetic::portable;
  Named<std::int64_t> choices;
};

struct Trial {
  Case drawn;
  Problem problem;
  std::optional<Answer> answer;
  std::vector<Arrays> outputs;
  bool refused = false;
  std::optional<std::string> flaw;
};

Trial run_trial(const Subject& subject, const Backend& backend, const Case& wanted) {
  Choices choices(wanted.world_size, wanted.seed, wanted.choices);
  Trial trial{.drawn = wanted, .problem = subject.draw(choices)};
  trial.drawn.choices = choices.made();
  trial.problem.arithmetic = wanted.arithmetic;
  std::string why_no_answer;
  try {
    trial.answer = subject.reference(
        {resolve(subject.algorithm.parameters, trial.problem.parameters), trial.problem.inputs});
  } catch (const InputError& error) {
    why_no_answer = error.what();
  }
  try {
    trial.outputs = backend.run(subject.algorithm, trial.problem).outputs;
    trial.flaw = trial.answer
                     ? judge(trial.problem, trial.outputs, *trial.answer, subject.least_magnitude)
                     : "it accepted a problem that has no answer: " + why_no_answer;
  } catch (const InputError&) {
    trial.refused = true;
  } catch (const Fault& fault) {
    trial.flaw = fault.what();
  }
  return trial;
}

/// Cases that are simpler in one way, the boldest first.
std::vector<Case> simpler_cases(const Case& failing) {
  constexpr std::int64_t kMostTries = 9;
  std::vector<Case> cases;
  for (int size = 1; size < failing.world_size && size <= kMostTries; ++size) {
    cases.emplace_back(failing).world_size = size;
  }
  for (const auto& [name, place] : failing.choices) {
    for (std::int64_t earlier = 0; earlier < std::min(place, kMostTries); ++earlier) {
      cases.emplace_back(failing).choices[name] = earlier;
    }
  }
  return cases;
}

Trial shrink(const Subject& subject, const Backend& backend, Trial failing) {
  int trials_left = 2000;
  for (bool shrunk = true; shrunk;) {
    shrunk = false;
    for (const Case& simpler : simpler_cases(failing.drawn)) {
      if (--trials_left < 0) break;
      if (Trial trial = run_trial(subject, backend, simpler); trial.flaw) {
        failing = std::move(trial);
        shrunk = true;
        break;
      }
    }
  }
  return failing;
}

Arrays exact_results(const Named<Expected>& answer) {
  Arrays exact;
  for (const auto& [name, expected] : answer) {
    if (std::ssize(expected.values) != expected.type.shape.elements()) continue;
    exact.emplace(name, Array::build({DType::float64, expected.type.shape},
                                     [&values = expected.values](std::span<std::byte> bytes) {
                                       std::ranges::copy(std::as_bytes(std::span(values)),
                                                         bytes.begin());
                                     }));
  }
  return exact;
}

SweepFailure failure_of(const Subject& subject, Trial trial) {
  SweepFailure failure{trial.flaw.value_or(""),
                       {.algorithm = subject.algorithm.name,
                        .producer = "twinrank's sweep",
                        .problem = std::move(trial.problem),
                        .outputs = std::move(trial.outputs)}};
  if (!failure.fixture.outputs.empty())
    failure.fixture.arithmetic = to_string(trial.drawn.arithmetic);
  if (trial.answer && trial.answer->size() == failure.fixture.problem.inputs.size()) {
    for (const Named<Expected>& rank : *trial.answer) {
      failure.fixture.exact.push_back(exact_results(rank));
    }
  }
  return failure;
}

}  // namespace

SweepResult sweep(const Subject& subject, const Backend& backend, const SweepOptions& options) {
  SweepResult result;
  for (const int world_size : options.world_sizes) {
    internal::Random seeds(options.seed, subject.algorithm.name, world_size);
    for (int i = 0; i < options.cases_per_world; ++i) {
      Trial trial = run_trial(subject, backend, {world_size, seeds.next(), options.arithmetic});
      if (trial.refused) {
        ++result.refused;
        if (trial.answer) ++result.refused_with_an_answer;
      } else if (!trial.flaw) {
        ++result.passed;
      } else if (result.wrong++ == 0) {
        result.failure = failure_of(subject, shrink(subject, backend, std::move(trial)));
      }
    }
  }
  return result;
}

}  // namespace twinrank::validate
