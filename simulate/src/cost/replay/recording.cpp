#include "cost/replay/recording.h"

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <deque>
#include <unordered_map>
#include <variant>

#include "cost/replay/program_writer.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory_limit.h"

namespace twinrank::simulate {
namespace {

using internal::Axis;

struct InputsQuestion {};
struct ReadQuestion {
  std::string name;
};

/// A node has the program that its answers lead to, or else the next question that they lead to.
using Question = std::variant<std::monostate, InputsQuestion, Axis, ReadQuestion, int>;
using Reply = std::variant<int, Array, TensorTypes>;

struct ReplyHash {
  std::size_t operator()(const Reply& answer) const { return std::visit(*this, answer); }
  std::size_t operator()(int index) const { return index; }
  /// Ranks mostly read one shared array, so a look at a few of its bytes must do.
  std::size_t operator()(const Array& values) const {
    constexpr std::size_t kMostBytes = 256;
    const std::span<const std::byte> bytes = values.bytes();
    std::size_t hash = bytes.size();
    for (std::size_t i = 0; i < bytes.size(); i += (bytes.size() / kMostBytes) | 1)
      boost::hash_combine(hash, bytes[i]);
    return hash;
  }
  std::size_t operator()(const TensorTypes& types) const {
    std::size_t hash = 0;
    for (const auto& [name, type] : types) boost::hash_combine(hash, type.size_bytes());
    return hash;
  }
};

struct Node {
  Question question;
  std::unordered_map<Reply, Node*, ReplyHash> next;
};

class ProgramFinder final : public internal::Recorder {
 public:
  ProgramFinder(const Algorithm& algorithm, const Workload& workload,
                const internal::RunRequest& request, const Cluster& cluster, bool shares_programs,
                Recording& recording)
      : algorithm_(algorithm),
        workload_(workload),
        request_(request),
        recording_(recording),
        writer_(cluster, recording),
        shares_programs_(shares_programs),
        inputs_vary_(workload.input_types &&
                     workload.input_types.target<SameOnEveryRank>() == nullptr) {}

  /// The program of an earlier rank, if this one answers as it did.
  std::optional<int> look_up(int rank) {
    if (!shares_programs_) return std::nullopt;
    reads_.clear();
    for (const Node* node = &nodes_.front();;) {
      if (const int* program = std::get_if<int>(&node->question)) return *program;
      if (std::holds_alternative<std::monostate>(node->question)) return std::nullopt;
      const auto next = node->next.find(answer_to(node->question, rank));
      if (next == node->next.end()) return std::nullopt;
      node = next->second;
    }
  }

  int record(int rank) {
    rank_ = rank;
    node_ = &nodes_.front();
    asked_.clear();
    if (inputs_vary_) follow(InputsQuestion{}, workload_.input_types(rank));
    writer_.begin_program();
    const std::int64_t earlier_bytes = writer_.written_bytes();
    const std::int64_t peak_bytes = record_rank(algorithm_, request_, rank, *this).peak_bytes;
    require_room_for_the_rest(writer_.written_bytes() - earlier_bytes);
    recording_.peak_memory_bytes = std::max(recording_.peak_memory_bytes, peak_bytes);
    recording_.final_memory_bytes =
        std::max(recording_.final_memory_bytes, std::exchange(held_bytes_, 0));
    return node_->question.emplace<int>(static_cast<int>(recording_.programs.size()) - 1);
  }

  void take(const internal::Step& step, const internal::MemoryTracker& memory) override {
    writer_.add(step, memory);
    held_bytes_ = memory.held_bytes;
    const auto* read = std::get_if<op::Read>(std::get_if<op::Compute>(&step.operation));
    if (read == nullptr) return;
    // A workload may answer each call differently, so what the look-up was told is not asked again.
    std::optional<Array> known;
    if (!reads_.empty()) {
      known = reads_.front();
      reads_.pop_front();
    }
    *read->result = supplied_value(workload_, step, *read, known);
    follow(ReadQuestion{read->name}, *read->result);
  }

  void note_question(Axis axis) override {
    if (std::ranges::count(asked_, axis) > 0) return;
    asked_.push_back(axis);
    follow(axis, axis.index_of(rank_));
  }

 private:
  /// Ranks with different indices on an axis that they ask about cannot share a program. One rank
  /// may be unusual, so the forecast takes the shorter of two.
  void require_room_for_the_rest(std::int64_t program_bytes) {
    int least_programs = shares_programs_ ? 1 : workload_.world_size;
    for (const Axis& axis : asked_) least_programs = std::max(least_programs, axis.size);
    const std::int64_t usual_bytes =
        std::min(program_bytes, std::exchange(last_program_bytes_, program_bytes));
    const double all_bytes = std::max(static_cast<double>(writer_.written_bytes()),
                                      static_cast<double>(usual_bytes) * least_programs);
    if (all_bytes < usable_bytes_) return;
    internal::require_memory("the steps of the ranks that differ take about", all_bytes,
                             "use fewer ranks, or smaller groups with a larger dp");
  }

  Reply answer_to(const Question& question, int rank) {
    if (const auto* axis = std::get_if<Axis>(&question)) return axis->index_of(rank);
    if (const auto* read = std::get_if<ReadQuestion>(&question))
      return reads_.emplace_back(workload_.host_read(read->name, rank));
    return workload_.input_types(rank);
  }

  void follow(Question question, Reply answer) {
    node_->question = std::move(question);
    Node*& next = node_->next[std::move(answer)];
    if (next == nullptr) next = &nodes_.emplace_back();
    node_ = next;
  }

  const Algorithm& algorithm_;
  const Workload& workload_;
  const internal::RunRequest& request_;
  Recording& recording_;
  ProgramWriter writer_;
  bool shares_programs_;
  bool inputs_vary_;
  double usable_bytes_ = static_cast<double>(internal::usable_memory_bytes());
  std::int64_t last_program_bytes_ = 0;
  std::deque<Node> nodes_{1};

  // For the rank in hand.
  int rank_ = 0;
  std::int64_t held_bytes_ = 0;
  Node* node_ = nullptr;
  std::vector<Axis> asked_;
  std::deque<Array> reads_;
};

}  // namespace

Recording record(const Algorithm& algorithm, const Workload& workload,
                 const internal::RunRequest& request, const Cluster& cluster, bool share_programs) {
  Recording recording;
  ProgramFinder finder(algorithm, workload, request, cluster, share_programs, recording);
  recording.program_of_rank.reserve(workload.world_size);
  for (int rank = 0; rank < workload.world_size; ++rank) {
    const std::optional<int> known = finder.look_up(rank);
    recording.program_of_rank.push_back(known ? *known : finder.record(rank));
  }
  return recording;
}

Array supplied_value(const Workload& workload, const internal::Step& step, const op::Read& read,
                     std::optional<Array> known) {
  if (!workload.host_read) {
    reject_step(
        step, fmt::format("an estimate has no values, so the workload's host_read must supply '{}'",
                          read.name));
  }
  Array values = known ? *std::move(known) : workload.host_read(read.name, step.rank);
  if (values.type() != read.x.type()) {
    reject_step(step, fmt::format("'{}' is {}, but the workload's host_read supplied {}", read.name,
                                  read.x.type(), values.type()));
  }
  return values;
}

}  // namespace twinrank::simulate
