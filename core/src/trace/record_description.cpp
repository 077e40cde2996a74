// Records a description on as few ranks as possible.
//
// A description can tell ranks apart in only three ways: by its inputs' types, by asking for its
// index in a group, and by the values that it reads. Call each of those a question. A rank that
// would give the same answer to every question that a recorded rank asked must run the same steps,
// and so shares that rank's program. The questions and answers form a decision tree, whose leaves
// are programs. Each rank walks down it, and is recorded only if it falls off.

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <deque>
#include <unordered_map>
#include <variant>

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
};
struct Leaf {
  int program = 0;
};

/// An Axis stands for the question of the rank's index on it. A new node holds nothing yet.
using Question = std::variant<std::monostate, InputTypesQuestion, Axis, ReadQuestion, Leaf>;
using Reply = std::variant<int, Array, TensorTypes>;

struct ReplyHash {
  std::size_t operator()(const Reply& reply) const { return std::visit(*this, reply); }
  std::size_t operator()(int index) const { return index; }
  /// Every rank hashes what it reads, and arrays can be large, so only a sample of bytes is used.
  std::size_t operator()(const Array& values) const {
    constexpr std::size_t kSampledBytes = 256;
    const std::span<const std::byte> bytes = values.bytes();
    std::size_t hash = bytes.size();
    // The stride is odd, so that it visits every byte position within an element.
    for (std::size_t i = 0; i < bytes.size(); i += (bytes.size() / kSampledBytes) | 1)
      boost::hash_combine(hash, bytes[i]);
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
  std::unordered_map<Reply, DecisionNode*, ReplyHash> children;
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
    if (const auto* read = std::get_if<op::Read>(std::get_if<op::Compute>(&step.operation))) {
      *read->result = value_for(step, *read);
      descend(ReadQuestion{read->name}, *read->result);
    }
  }

  void note_index_query(Axis axis) override {
    if (std::ranges::count(queried_axes_, axis) > 0) return;
    queried_axes_.push_back(axis);
    descend(axis, axis.index_of(rank_));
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
      const auto child = node->children.find(reply_to(node->question, rank));
      if (child == node->children.end()) return std::nullopt;
      node = child->second;
    }
  }

  Reply reply_to(const Question& question, int rank) {
    if (const auto* axis = std::get_if<Axis>(&question)) return axis->index_of(rank);
    if (const auto* read = std::get_if<ReadQuestion>(&question))
      return looked_up_reads_.emplace_back(workload_.host_read(read->name, rank));
    return workload_.input_types(rank);
  }

  int record(int rank) {
    rank_ = rank;
    node_ = &nodes_.front();
    queried_axes_.clear();
    if (inputs_vary_) descend(InputTypesQuestion{}, workload_.input_types(rank));
    program_ = recorder_.add_program(rank);
    const std::int64_t earlier_bytes = recorder_.recorded_bytes();
    record_rank(algorithm_, request_, rank, *this);
    require_room_for_other_programs(recorder_.recorded_bytes() - earlier_bytes);
    node_->question = Leaf{program_};
    return program_;
  }

  /// Moves down the tree, adding the branch if it is new.
  void descend(Question question, Reply reply) {
    node_->question = std::move(question);
    DecisionNode*& child = node_->children[std::move(reply)];
    if (child == nullptr) child = &nodes_.emplace_back();
    node_ = child;
  }

  /// A workload may answer each call differently, so a read that `look_up` has already asked for
  /// is not asked for again.
  Array value_for(const internal::Step& step, const op::Read& read) {
    if (!workload_.host_read) {
      reject_step(step, fmt::format("an estimate has no values, so the workload's host_read must "
                                    "supply '{}'",
                                    read.name));
    }
    if (looked_up_reads_.empty()) looked_up_reads_.push_back(workload_.host_read(read.name, rank_));
    Array values = std::move(looked_up_reads_.front());
    looked_up_reads_.pop_front();
    if (values.type() != read.x.type()) {
      reject_step(step, fmt::format("'{}' is {}, but the workload's host_read supplied {}",
                                    read.name, read.x.type(), values.type()));
    }
    return values;
  }

  /// Refuses early a world whose programs cannot fit. A description that asks for its index on an
  /// axis needs at least a program for each index. One rank may be unusually long, so the forecast
  /// takes the shorter of the last two programs.
  void require_room_for_other_programs(std::int64_t program_bytes) {
    int least_programs = shares_programs_ ? 1 : workload_.world_size;
    for (const Axis& axis : queried_axes_) least_programs = std::max(least_programs, axis.size);
    const std::int64_t usual_bytes =
        std::min(program_bytes, std::exchange(last_program_bytes_, program_bytes));
    const double all_bytes = std::max(static_cast<double>(recorder_.recorded_bytes()),
                                      static_cast<double>(usual_bytes) * least_programs);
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
  /// The first is the root.
  std::deque<DecisionNode> nodes_{1};

  // The state of the rank that is being recorded.
  int rank_ = 0;
  int program_ = 0;
  DecisionNode* node_ = nullptr;
  std::vector<Axis> queried_axes_;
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
