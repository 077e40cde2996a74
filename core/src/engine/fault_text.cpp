// The wording that the reports of deadlocks and of mismatched calls share.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "faults.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::internal {
namespace {

std::string reduction_text(Reduction reduction, const Operand& x) {
  // In the order of Reduction.
  constexpr std::array<std::string_view, 5> kNames = {"sum", "mean", "max", "min", "product"};
  return fmt::format("({}) of {}", kNames.at(static_cast<std::size_t>(reduction)), x.type());
}

std::string arguments_text(const op::AllGather& op) { return fmt::format("of {}", op.x.type()); }
std::string arguments_text(const op::ReduceScatter& op) {
  return reduction_text(op.reduction, op.x);
}

std::string arguments_text(const op::AllReduce& op) {
  return reduction_text(op.reduction, op.x) + (op.root ? fmt::format(" to root {}", *op.root) : "");
}

std::string arguments_text(const op::Broadcast& op) {
  return fmt::format("of {} from root {}", op.x.type(), op.root);
}

std::string arguments_text(const op::AllToAll& op) {
  if (op.x.shape().axes() == 1) return fmt::format("of {} elements", op.x.dtype());
  return fmt::format("of {}{} rows", op.x.dtype(), op.x.shape().without_leading());
}

/// Ascending ranks are shown as ranges. Others are listed one by one, since their order is part of
/// the group's identity.
std::string members_text(const Members& members) {
  constexpr std::size_t kMostListed = 16;
  std::vector<int> ranks(members.size());
  for (int index = 0; index < members.size(); ++index) ranks[index] = members[index];
  if (std::ranges::is_sorted(ranks)) return rank_list(ranks);
  if (ranks.size() <= kMostListed) return fmt::format("ranks {}", fmt::join(ranks, ", "));
  return fmt::format("ranks {}, ...", fmt::join(std::span(ranks).first(kMostListed), ", "));
}

}  // namespace

std::string collective_text(const Step& step) {
  // Hosted ranks meet in an all-reduce of a token, at a barrier or to set up a communicator. The
  // user passed no tensor, so only the call's name is shown.
  if (std::string_view(step.name) == "barrier") return step.name;
  const auto* sum = std::get_if<op::AllReduce>(&std::get<op::Collective>(step.operation));
  if (sum != nullptr && sum->x.type() == TensorType{DType::int8, {0}}) return step.name;
  return fmt::format("{} {}", step.name,
                     std::visit([](const auto& op) { return arguments_text(op); },
                                std::get<op::Collective>(step.operation)));
}

std::string group_text(const GroupIdentity& group) {
  return fmt::format("group {} ({}{})", in_quotes(group.name), members_text(group.members),
                     group.own_stream ? ", on its own stream" : "");
}

// Grouping ranks by state keeps the report of a hang on thousands of ranks to a few lines.
std::string lines_by_state(std::vector<std::pair<int, std::string>> states_by_rank) {
  constexpr std::size_t kMostLines = 12;
  std::ranges::sort(states_by_rank);
  std::map<std::string_view, std::vector<int>> ranks_by_state;
  std::vector<std::string_view> states;
  for (const auto& [rank, state] : states_by_rank) {
    std::vector<int>& ranks = ranks_by_state[state];
    if (ranks.empty()) states.emplace_back(state);
    if (ranks.empty() || ranks.back() != rank) ranks.push_back(rank);
  }
  std::string lines;
  for (const std::string_view state :
       std::span(states).first(std::min(states.size(), kMostLines))) {
    lines += fmt::format("\n  {}: {}", rank_list(ranks_by_state[state]), state);
  }
  if (states.size() > kMostLines) {
    lines += fmt::format("\n  and {} more states", states.size() - kMostLines);
  }
  return lines;
}

}  // namespace twinrank::internal
