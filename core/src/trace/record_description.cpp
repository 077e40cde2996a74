// Records the trace of an algorithm, while running its description (the function that each rank
// runs) on as few ranks as possible. The steps that one rank queues are its program.
//
// A description can tell ranks apart in only three ways: by its inputs' types, by asking for its
// index in a group or its entry in a list, and by the values that it reads back to the host. Call
// each of those a question. A rank that would give the same answer to every question that a
// recorded rank asked must run the same steps, and so shares that rank's program. The questions and
// answers form a decision tree, whose leaves are programs. Each rank walks down the tree, and is
// run and recorded only if one of its answers has no branch yet.

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <deque>
#include <unordered_map>
#include <variant>

#include "trace/repeating_rows.h"
#include "trace/trace_recorder.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory_limit.h"
#include "twinrank/core/internal/run.h"
#include "twinrank/core/trace.h"

namespace twinrank {
namespace {

using internal::Axis;

struct InputTypesQuestion {};
struct ReadQuestion {
  std::string name;
  bool accepts_repeating_rows = false;
};
struct EntryQuestion {
  Axis axis;
  std::vector<std::int64_t> values;
};
struct Leaf {
  int program = 0;
};

/// What a node of the tree holds. An Axis asks for the rank's index on that mesh axis. A new node
/// holds std::monostate until the rank that is being recorded asks its next question or returns.
using Question =
    std::variant<std::monostate, InputTypesQuestion, Axis, EntryQuestion, ReadQuestion, Leaf>;
/// The answer to an Axis or an EntryQuestion, to a ReadQuestion, or to an InputTypesQuestion.
using Answer = std::variant<std::int64_t, Array, TensorTypes>;

struct AnswerHash {
  std::size_t operator()(const Answer& answer) const { return std::visit(*this, answer); }
  std::size_t operator()(std::int64_t number) const { return number; }
  /// Every rank hashes what it reads, and arrays can be large, so only a sample of bytes is used.
  std::size_t operator()(const Array& values) const {
    constexpr std::size_t kSampledBytes = 256;
    const std::span<const std::byte> bytes = values.bytes();
    std::size_t hash = bytes.size();
    // The stride is made odd, so that the sample is not always the same byte of each element.
    const std::size_t stride = (bytes.size() / kSampledBytes) | 1;
    for (std::size_t i = 0; i < bytes.size(); i += stride) boost::hash_combine(hash, bytes[i]);
    return hash;
  }
  std::size_t operator()(const TensorTypes& types) const {
    std::size_t hash = 0;
    for (const auto& [name, type] : types) boost::hash_combine(hash, type.size_bytes());
    return hash;
  }
};

struct DecisionNode {
  Question question;
  std::unordered_map<Answer, DecisionNode*, AnswerHash> children;
};

Named<internal::Input> inputs_without_values(const Workload& workload, int rank) {
  Named<internal::Input> inputs;
  if (!workload.input_types) return inputs;
  for (const auto& [name, type] : workload.input_types(rank)) {
    inputs.emplace(name, internal::Input{type});
  }
  return inputs;
}

class DescriptionRecorder final : public internal::Recorder {
 public:
  DescriptionRecorder(const Algorithm& algorithm, const Workload& workload, ProgramSharing sharing)
      : algorithm_(algorithm),
        workload_(workload),
        request_{workload.world_size, check_workload(algorithm, workload),
                 [&workload](int rank) { return inputs_without_values(workload, rank); }},
        shares_programs_(sharing == ProgramSharing::shared),
        inputs_vary_(workload.input_types &&
                     workload.input_types.target<SameOnEveryRank>() == nullptr) {}

  std::shared_ptr<internal::TraceData> record_world() {
    std::vector<int>& programs = recorder_.trace()->program_of_rank;
    programs.reserve(workload_.world_size);
    for (int rank = 0; rank < workload_.world_size; ++rank) {
      const std::optional<int> shared = shares_programs_ ? look_up(rank) : std::nullopt;
      programs.push_back(shared ? *shared : record(rank));
    }
    return recorder_.trace();
  }

  void note_step(const internal::Step& step) override {
    recorder_.add_step(program_, step);
    const auto* compute = std::get_if<op::Compute>(&step.operation);
    if (compute == nullptr) return;
    if (const auto* read = std::get_if<op::Read>(compute)) {
      ReadQuestion question{read->name, read->accepts_repeating_rows};
      *read->result = value_for(step, question, read->x.type());
      descend(std::move(question), *read->result);
    }
  }

  void note_index_query(Axis axis) override {
    // Asking about the same axis again tells the rank nothing new.
    if (std::ranges::count(queried_axes_, axis) > 0) return;
    queried_axes_.push_back(axis);
    descend(axis, axis.index_of(rank_));
  }

  void note_entry_query(Axis axis, std::span<const std::int64_t> values) override {
    descend(EntryQuestion{axis, {values.begin(), values.end()}}, values[axis.index_of(rank_)]);
  }

  void run_rounds(int rounds, const std::function<void(int)>& round) override {
    if (shares_programs_) {
      recorder_.run_rounds(program_, rounds, round);
    } else {
      Recorder::run_rounds(rounds, round);
    }
  }

  std::uint32_t note_allocation(const TensorType& type) override {
    return recorder_.builder(program_).allocate(type.dtype, type.shape.elements());
  }

  void note_free(std::uint32_t allocation) override {
    recorder_.builder(program_).free(allocation);
  }

 private:
  /// The program of an earlier rank, if this rank answers every question as that one did.
  std::optional<int> look_up(int rank) {
    looked_up_reads_.clear();
    for (const DecisionNode* node = &nodes_.front();;) {
      if (const auto* leaf = std::get_if<Leaf>(&node->question)) return leaf->program;
      if (std::holds_alternative<std::monostate>(node->question)) return std::nullopt;
      const auto child = node->children.find(answer_to(node->question, rank));
      if (child == node->children.end()) return std::nullopt;
      node = child->second;
    }
  }

  Answer answer_to(const Question& question, int rank) {
    if (const auto* axis = std::get_if<Axis>(&question)) return axis->index_of(rank);
    if (const auto* entry = std::get_if<EntryQuestion>(&question)) {
      return entry->values[entry->axis.index_of(rank)];
    }
    if (const auto* read = std::get_if<ReadQuestion>(&question)) {
      return looked_up_reads_.emplace_back(host_read(*read, rank));
    }
    return workload_.input_types(rank);
  }

  /// Null unless both the description and the workload know about repeating rows.
  const trace::RepeatingRows* repeating_rows_for(const ReadQuestion& read) const {
    return read.accepts_repeating_rows ? workload_.host_read.target<trace::RepeatingRows>()
                                       : nullptr;
  }

  Array host_read(const ReadQuestion& read, int rank) const {
    const trace::RepeatingRows* table = repeating_rows_for(read);
    return table != nullptr ? table->first_rows(read.name) : workload_.host_read(read.name, rank);
  }

  /// Runs the description for `rank`, adds its path to the tree, and returns its program's index.
  int record(int rank) {
    rank_ = rank;
    node_ = &nodes_.front();
    queried_axes_.clear();
    if (inputs_vary_) descend(InputTypesQuestion{}, workload_.input_types(rank));
    program_ = recorder_.add_program(rank);
    const std::int64_t earlier_bytes = recorder_.recorded_bytes();
    record_rank(algorithm_, request_, rank, *this);
    require_few_messages_in_groups();
    require_room_for_other_programs(recorder_.recorded_bytes() - earlier_bytes);
    node_->question = Leaf{program_};
    return program_;
  }

  /// Moves down the tree, adding the branch if it is new.
  void descend(Question question, Answer answer) {
    node_->question = std::move(question);
    DecisionNode*& child = node_->children[std::move(answer)];
    if (child == nullptr) child = &nodes_.emplace_back();
    node_ = child;
  }

  /// The result of a `read`, which the workload supplies. `host_read` may return a different array
  /// on each call, so the arrays that `look_up` has already fetched are used first, in order.
  Array value_for(const internal::Step& step, const ReadQuestion& read, TensorType wanted) {
    if (!workload_.host_read) {
      reject_step(step, fmt::format("an estimate has no values, so the workload's host_read must "
                                    "supply '{}'",
                                    read.name));
    }
    if (looked_up_reads_.empty()) looked_up_reads_.push_back(host_read(read, rank_));
    Array values = std::move(looked_up_reads_.front());
    looked_up_reads_.pop_front();
    if (repeating_rows_for(read) != nullptr) wanted.shape = wanted.shape.with(0, values.shape()[0]);
    if (values.type() != wanted) {
      reject_step(step, fmt::format("'{}' is {}, but the workload's host_read supplied {}",
                                    read.name, wanted, values.type()));
    }
    return values;
  }

  /// A description that asks for its index on an axis needs at least one program for each index.
  int least_programs() const {
    int programs = shares_programs_ ? 1 : workload_.world_size;
    for (const Axis& axis : queried_axes_) programs = std::max(programs, axis.size);
    return programs;
  }

  /// Refuses, after the first rank, a trace that no cluster could price. All members of a group
  /// send as many messages as this rank, and each must be timed if they differ.
  void require_few_messages_in_groups() const {
    int most_ranks = 1;
    double messages = 0;
    for (const trace::Group& group : recorder_.trace()->programs[program_].groups) {
      if (group.message_count == 0) continue;
      const int size = group.identity.members.size();
      const int ranks = group.is_rotation_invariant ? std::min(size, least_programs()) : size;
      most_ranks = std::max(most_ranks, ranks);
      messages += static_cast<double>(group.message_count) * ranks;
    }
    trace::require_few_messages(most_ranks, messages);
  }

  /// Throws ResourceError as soon as a forecast shows that all the programs cannot fit in memory.
  /// One rank's program may be unusually long, so the forecast takes the shorter of the last two.
  void require_room_for_other_programs(std::int64_t program_bytes) {
    const std::int64_t usual_bytes = std::min(program_bytes, last_program_bytes_);
    last_program_bytes_ = program_bytes;
    const double all_bytes = std::max(static_cast<double>(recorder_.recorded_bytes()),
                                      static_cast<double>(usual_bytes) * least_programs());
    // `require_memory` makes system calls, so the cached limit is compared first.
    if (all_bytes < usable_bytes_) return;
    internal::require_memory("the steps of the ranks that differ take about", all_bytes,
                             "use fewer ranks, or smaller groups with a larger dp");
  }

  const Algorithm& algorithm_;
  const Workload& workload_;
  internal::RunRequest request_;
  bool shares_programs_;
  bool inputs_vary_;
  trace::TraceRecorder recorder_;
  double usable_bytes_ = static_cast<double>(internal::usable_memory_bytes());
  std::int64_t last_program_bytes_ = 0;
  /// The decision tree, root first. A deque never moves its elements, so pointers to them last.
  std::deque<DecisionNode> nodes_{1};

  // The state of the rank that is being recorded.
  int rank_ = 0;
  int program_ = 0;
  DecisionNode* node_ = nullptr;
  std::vector<Axis> queried_axes_;
  /// The results of `read` that `look_up` fetched for this rank, oldest first.
  std::deque<Array> looked_up_reads_;
};

}  // namespace

Trace record_trace(const Algorithm& algorithm, const Workload& workload, ProgramSharing sharing) {
  const std::shared_ptr<internal::TraceData> data =
      DescriptionRecorder(algorithm, workload, sharing).record_world();
  data->name = algorithm.name;
  data->parameters = workload.parameters;
  if (workload.input_types) data->input_types = workload.input_types(0);
  return Trace(data);
}

}  // namespace twinrank
