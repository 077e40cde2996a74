// A sweep is a property-based test. It generates random problems, runs the algorithm and its
// float64 reference on each, and judges the outputs. The first failure is shrunk to a simpler
// problem that still fails. To "refuse" a problem is to throw InputError.

#include "twinrank/validate/sweep.h"

#include <algorithm>
#include <utility>

#include "judge/elements.h"
#include "judge/first_failure.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::validate {
namespace {

/// Everything that is needed to generate the same problem again.
struct Case {
  int world_size = 1;
  std::uint64_t seed = 0;
  Arithmetic arithmetic = Arithmetic::portable;
  Named<std::int64_t> choices;
};

/// One case, after the reference and the algorithm have run on it.
struct Trial {
  Case generated;
  Problem problem;
  /// Absent if the reference refused the problem.
  std::optional<Answer> answer;
  std::vector<Arrays> outputs;
  /// Whether the algorithm refused the problem.
  bool refused = false;
  std::optional<std::string> failure;
};

/// Runs cases of one subject (an algorithm with its generator and reference) on one back end.
struct TrialRunner {
  Trial run(const Case& wanted) const;

  const Subject* subject;
  const OutputLayouts* layouts;
  const Backend* backend;
};

Trial TrialRunner::run(const Case& wanted) const {
  Choices choices(wanted.world_size, wanted.seed, wanted.choices);
  Trial trial{.generated = wanted, .problem = subject->draw(choices)};
  trial.generated.choices = choices.made();
  trial.problem.arithmetic = wanted.arithmetic;

  // The reference runs even if the algorithm will refuse the problem, so that the sweep can count
  // needless refusals. Unlike a back end, a reference needs the parameters' defaults filled in.
  Problem resolved{.inputs = trial.problem.inputs};
  std::string reference_error;
  try {
    resolved.parameters = resolve(subject->algorithm.parameters, trial.problem.parameters);
    trial.answer = subject->reference(resolved);
  } catch (const InputError& error) {
    reference_error = error.what();
  }
  try {
    trial.outputs = backend->run(subject->algorithm, trial.problem).outputs;
  } catch (const InputError&) {
    trial.refused = true;
    return trial;
  } catch (const Fault& fault) {
    trial.failure = fault.what();
    return trial;
  }
  if (trial.answer) {
    trial.failure =
        first_failure(resolved, trial.outputs, *trial.answer, *layouts, subject->least_magnitude);
  } else {
    trial.failure =
        "the algorithm accepted a problem that the reference refuses: " + reference_error;
  }
  return trial;
}

/// The cases that differ from `failing` by having fewer ranks, or an earlier value for one choice.
/// The smallest world and the earliest values come first, since they shrink the problem most.
std::vector<Case> simpler_cases(const Case& failing) {
  // A choice may have thousands of values, and only the first few are much simpler.
  constexpr std::int64_t kMostTries = 9;
  std::vector<Case> cases;
  for (int size = 1; size < failing.world_size && size <= kMostTries; ++size) {
    cases.emplace_back(failing).world_size = size;
  }
  for (const auto& [name, index] : failing.choices) {
    for (std::int64_t earlier = 0; earlier < std::min(index, kMostTries); ++earlier) {
      cases.emplace_back(failing).choices[name] = earlier;
    }
  }
  return cases;
}

/// Moves greedily to a simpler case that still fails, until there is none.
Trial shrink(const TrialRunner& runner, Trial failing) {
  // The budget bounds the time that shrinking can take.
  int trials_left = 2000;
  for (bool shrunk = true; shrunk;) {
    shrunk = false;
    for (const Case& simpler : simpler_cases(failing.generated)) {
      if (--trials_left < 0) break;
      if (Trial trial = runner.run(simpler); trial.failure) {
        failing = std::move(trial);
        shrunk = true;
        break;
      }
    }
  }
  return failing;
}

/// One rank's expected values as float64 arrays. A malformed entry is left out, since the failure's
/// reason already reports it.
Arrays exact_results(const Named<Expected>& answer) {
  Arrays exact;
  for (const auto& [name, expected] : answer) {
    if (std::ssize(expected.values) != expected.type.shape.elements()) continue;
    exact.emplace(name, float64_array(expected.type.shape, expected.values));
  }
  return exact;
}

/// Packs a failed trial as a fixture, which can be saved and run again.
SweepFailure failure_of(const Subject& subject, Trial trial) {
  SweepFailure failure{trial.failure.value_or(""),
                       {.algorithm = subject.algorithm.name,
                        .producer = "twinrank's sweep",
                        .problem = std::move(trial.problem),
                        .outputs = std::move(trial.outputs)}};
  if (!failure.fixture.outputs.empty())
    failure.fixture.arithmetic = to_string(trial.generated.arithmetic);
  if (trial.answer && trial.answer->size() == failure.fixture.problem.inputs.size()) {
    for (const Named<Expected>& rank : *trial.answer) {
      failure.fixture.exact.push_back(exact_results(rank));
    }
  }
  return failure;
}

}  // namespace

SweepResult sweep_with_layouts(const Subject& subject, const OutputLayouts& layouts,
                               const Backend& backend, const SweepOptions& options) {
  const TrialRunner runner{&subject, &layouts, &backend};
  SweepResult result;
  for (const int world_size : options.world_sizes) {
    // Each world size has its own stream of seeds, so its cases do not depend on the other sizes.
    internal::Random seeds(options.seed, subject.algorithm.name, world_size);
    for (int i = 0; i < options.cases_per_world; ++i) {
      Trial trial = runner.run({world_size, seeds.next(), options.arithmetic});
      if (trial.refused) {
        ++result.refused;
        if (trial.answer) ++result.refused_with_an_answer;
      } else if (!trial.failure) {
        ++result.passed;
      } else {
        ++result.wrong;
        // Shrinking is slow, so only the first failure is shrunk and reported.
        if (!result.failure) result.failure = failure_of(subject, shrink(runner, std::move(trial)));
      }
    }
  }
  return result;
}

SweepResult sweep(const Subject& subject, const Backend& backend, const SweepOptions& options) {
  const auto default_layout = [](const Problem&, std::string_view) { return OutputLayout(); };
  return sweep_with_layouts(subject, default_layout, backend, options);
}

}  // namespace twinrank::validate
