#include "twinrank/simulate/internal/hosted.h"

#include <utility>

#include "cost/replay/program_writer.h"
#include "cost/replay/replay.h"
#include "cpu/cpu_executor.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

internal::Operand valueless(DType dtype, const Shape& shape) {
  return internal::Operand(std::make_shared<internal::Value>(internal::Value{{dtype, shape}}));
}

}  // namespace

class CommunicationOnly final : public internal::Executor {
 public:
  void compute(std::span<internal::Chain> /*chains*/) override {}
  void run_collectives(std::span<const internal::MatchedCollective> collectives) override {
    cpu_.run_collectives(collectives);
  }
  void transfer(const internal::Transfer& transfer) override { cpu_.transfer(transfer); }

 private:
  CpuExecutor cpu_{*supported_primitives().front(), Arithmetic::portable, nullptr};
};

struct HostedRun::State {
  State(int world_size, std::uint64_t seed, std::optional<Cluster> given)
      : cluster(std::move(given)), world(world_size, executor, seed, recorder(world_size)) {}

  internal::HostedWorld::Observer recorder(int world_size) {
    if (!cluster) return {};
    internal::check_cluster(*cluster);
    const auto writer = std::make_shared<ProgramWriter>(*cluster, recording);
    for (int rank = 0; rank < world_size; ++rank) {
      writer->begin_program();
      recording.program_of_rank.push_back(rank);
    }
    return [writer](const internal::Step& step, const internal::MemoryTracker& memory) {
      writer->resume_program(step.rank);
      writer->add(step, memory);
    };
  }

  std::optional<Cluster> cluster;
  Recording recording;
  CommunicationOnly executor;
  internal::HostedWorld world;
};

HostedRun::HostedRun(int world_size, std::uint64_t seed, std::optional<Cluster> cluster)
    : state_(std::make_unique<State>(world_size, seed, std::move(cluster))) {}

HostedRun::~HostedRun() = default;

internal::HostedWorld& HostedRun::world() { return state_->world; }

Prediction HostedRun::predict(std::int64_t peak_memory_bytes, int trace_ranks) {
  const std::optional<Cluster>& cluster = state_->cluster;
  if (!cluster) internal::refuse("the run had no cluster; give it one to have a prediction");
  state_->recording.peak_memory_bytes = peak_memory_bytes;
  std::optional<Prediction> prediction =
      replay(state_->recording, *cluster, {.folding = Folding::none, .trace_ranks = trace_ranks});
  if (!prediction) throw Fault("the run did not finish, so it has no time");
  return *std::move(prediction);
}

op::Compute priced_products(const GemmRun& each, std::int64_t count) {
  const auto& [dtype, m, n, k] = each;
  return op::Matmul{.products = std::vector<op::Matmul::Product>(count, {m, n, k}),
                    .a = valueless(dtype, {count, m, k}),
                    .b = valueless(dtype, {count, k, n}),
                    .out = valueless(dtype, {count, m, n})};
}

op::Compute priced_attention(const AttentionRun& run, bool causal) {
  const internal::Operand keys =
      valueless(run.dtype, {run.batch, run.keys, run.kv_heads, run.head_dim});
  const op::AttentionBlock block{
      {.mask = {.causal = causal, .key_limit = run.keys}},
      valueless(run.dtype, {run.batch, run.queries, run.heads, run.head_dim}),
      keys,
      keys};
  if (run.backward) return op::AttendBackward{block};
  return op::Attend{block};
}

}  // namespace twinrank::simulate
