// Checks that ranks agree about their communication. NCCL checks none of this, and a mismatch there
// gives a hang or wrong values.

#include <algorithm>

#include "faults.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::internal {
namespace {

bool agree(const op::AllGather& a, const op::AllGather& b) { return a.x.type() == b.x.type(); }

bool agree(const op::AllReduce& a, const op::AllReduce& b) {
  return a.x.type() == b.x.type() && a.reduction == b.reduction && a.root == b.root;
}

bool agree(const op::ReduceScatter& a, const op::ReduceScatter& b) {
  return a.x.type() == b.x.type() && a.reduction == b.reduction;
}

bool agree(const op::Broadcast& a, const op::Broadcast& b) {
  return a.x.type() == b.x.type() && a.root == b.root;
}

/// Members may send different numbers of rows, which `check_row_counts` checks pair by pair.
bool agree(const op::AllToAll& a, const op::AllToAll& b) {
  return a.x.dtype() == b.x.dtype() &&
         std::ranges::equal(a.x.shape().sizes().subspan(1), b.x.shape().sizes().subspan(1));
}

/// Whether every member calls the same kind of collective as the first, with matching arguments.
bool all_agree(const MatchedCollective& collective) {
  const auto agrees_with_all = [&]<typename Op>(const Op& first) {
    return std::ranges::all_of(collective, [&](const Step* step) {
      const Op* other = std::get_if<Op>(&std::get<op::Collective>(step->operation));
      return other != nullptr && agree(first, *other);
    });
  };
  return std::visit(agrees_with_all, std::get<op::Collective>(collective.front()->operation));
}

/// Throws Fault for a sender and a receiver that disagree about what passes between them.
[[noreturn]] void report_pair(const Step& sender, const std::string& sent, const Step& receiver,
                              const std::string& expected) {
  throw Fault(fmt::format(
      "a send and its receive disagree on {0}:\n"
      "  rank {1}: sends {2} to rank {5}, in {3} at {4}\n"
      "  rank {5}: expects {6} from rank {1}, in {7} at {8}\n"
      "Give both sides the same type and size. Where sizes depend on data, exchange them first.",
      group_text(*sender.group), sender.rank, sent, sender.name, to_text(sender.site),
      receiver.rank, expected, receiver.name, to_text(receiver.site)));
}

/// In an all-to-all, what each member sends to a peer must be what that peer expects from it.
void check_row_counts(const MatchedCollective& collective) {
  const char* unit =
      member_op<op::AllToAll>(collective, 0).x.shape().axes() == 1 ? "elements" : "rows";
  for (std::int64_t from = 0; from < std::ssize(collective); ++from) {
    const std::vector<std::int64_t>& sent = member_op<op::AllToAll>(collective, from).send_rows;
    for (std::int64_t to = 0; to < std::ssize(collective); ++to) {
      const std::int64_t expected = member_op<op::AllToAll>(collective, to).receive_rows[from];
      if (sent[to] != expected) {
        report_pair(*collective[from], fmt::format("{} {}", sent[to], unit), *collective[to],
                    fmt::format("{} {}", expected, unit));
      }
    }
  }
}

}  // namespace

void check_agreement(const MatchedCollective& collective) {
  if (!all_agree(collective)) {
    std::vector<std::pair<int, std::string>> calls;
    for (const Step* step : collective) {
      calls.emplace_back(step->rank,
                         fmt::format("{} at {}", collective_text(*step), to_text(step->site)));
    }
    throw Fault(
        fmt::format("the members of {} disagree about a collective:{}\n"
                    "Every member must make the same call, with the same type and shape.",
                    group_text(*collective.front()->group), lines_by_state(std::move(calls))));
  }
  if (std::holds_alternative<op::AllToAll>(
          std::get<op::Collective>(collective.front()->operation))) {
    check_row_counts(collective);
  }
}

void check_agreement(const Transfer& transfer) {
  const TensorType& sent = transfer.sent->payload.type();
  const TensorType& expected = transfer.received->payload.type();
  if (sent != expected) {
    report_pair(*transfer.sender, to_string(sent), *transfer.receiver, to_string(expected));
  }
}

}  // namespace twinrank::internal
