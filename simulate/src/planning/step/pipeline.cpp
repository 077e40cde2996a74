#include "planning/step/pipeline.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace twinrank::simulate {
namespace {

/// One direction of the pipeline, at one rank. Each link has a stream, so none blocks another.
class Direction {
 public:
  Direction(const Rank& rank, const Pipeline& pipeline, bool is_backward) {
    if (pipeline.stages == 1) return;
    const int world = rank.world_size();
    const int step = (is_backward ? -1 : 1) * (world / pipeline.stages);
    const char* name = is_backward ? "gradients" : "activations";
    in_ = rank.group(name, {(rank.index() - step + world) % world, rank.index()}, GroupStream::own);
    out_ =
        rank.group(name, {rank.index(), (rank.index() + step + world) % world}, GroupStream::own);
  }

  Tensor receive(const TensorType& type) const {
    return in_ ? in_->exchange({}, {{0, type}}).front() : Tensor();
  }
  void send(const Tensor& x) const {
    if (out_) out_->exchange({{1, x}}, {});
  }

 private:
  std::optional<Group> in_, out_;
};

}  // namespace

std::vector<Pass> Pipeline::passes_of(int stage) const {
  const int each_way = micro_batches * interleave;
  // Micro-batches go in rounds of one a stage, and a round takes all of a stage's chunks in turn.
  const auto nth = [&](int n, bool is_backward) {
    const int turn = n / stages % interleave;
    return Pass{is_backward, stage + (stages * (is_backward ? interleave - 1 - turn : turn)),
                (n / (stages * interleave) * stages) + (n % stages)};
  };
  const int later_stages = stages - 1 - stage;
  const int ahead = std::min(
      each_way, interleave == 1 ? later_stages : (2 * later_stages) + ((interleave - 1) * stages));
  std::vector<Pass> passes;
  passes.reserve(std::size_t{2} * each_way);
  for (int n = 0; n < each_way + ahead; ++n) {
    if (n < each_way) passes.push_back(nth(n, false));
    if (n >= ahead) passes.push_back(nth(n - ahead, true));
  }
  return passes;
}

void run_pipeline(const Rank& rank, const Pipeline& pipeline, const TensorType& message,
                  const std::function<Tensor(const Pass& pass, const Tensor& arrived)>& run) {
  const Direction forward(rank, pipeline, false);
  const Direction backward(rank, pipeline, true);
  const int last_chunk = (pipeline.stages * pipeline.interleave) - 1;
  const std::vector<Pass> passes =
      pipeline.passes_of(rank.index() / (rank.world_size() / pipeline.stages));
  const auto receive_for = [&](std::size_t i) {
    if (i == passes.size() || passes[i].chunk == (passes[i].is_backward ? last_chunk : 0))
      return Tensor();
    return (passes[i].is_backward ? backward : forward).receive(message);
  };
  Tensor next = receive_for(0);
  for (std::size_t i = 0; i < passes.size(); ++i) {
    const Pass& pass = passes[i];
    const Tensor result = run(pass, std::exchange(next, receive_for(i + 1)));
    if (pass.chunk != (pass.is_backward ? 0 : last_chunk))
      (pass.is_backward ? backward : forward).send(result);
  }
}

}  // namespace twinrank::simulate
