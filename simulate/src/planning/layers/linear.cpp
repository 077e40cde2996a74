#include "planning/layers/linear.h"

#include <numeric>

#include "planning/layers/gemms.h"

namespace twinrank::simulate {
namespace {

class LinearRecorder {
 public:
  LinearRecorder(Recorder& recorder, const LinearLayer& layer)
      : recorder_(recorder),
        layer_(layer),
        shape_(recorder.shape()),
        gemms_{.groups = {{is(replicated) ? shape_.own_tokens() : shape_.tokens()}},
               .inputs = layer.inputs,
               .outputs = std::reduce(layer.outputs.begin(), layer.outputs.end()),
               .precision = layer.is_auxiliary ? Recipe::bf16 : shape_.settings.precision},
        is_trained_(shape_.settings.lora_rank == 0) {}

  void record() {
    count();
    save_input();
    forward();
    backward();
    record_weight_upkeep(recorder_, gemms_, is_trained_);
    if (has_adapter()) adapter();
  }

 private:
  using enum LinearLayer::Parallelism;

  bool is(LinearLayer::Parallelism parallelism) const { return layer_.parallelism == parallelism; }
  bool has_adapter() const { return !is_trained_ && !layer_.is_auxiliary; }
  bool is_sequence_parallel() const { return shape_.layout.sequence_parallel; }
  bool overlaps() const { return shape_.layout.tp_overlap && !layer_.is_auxiliary; }
  trace::Gemm gemm(Pass pass) const { return gemms_.gemm(pass, recorder_.framework()); }

  /// The elements of the input and of the output, as this rank holds them outside the layer.
  double input_elements() const {
    return static_cast<double>((is(row) ? shape_.tokens() : shape_.own_tokens()) * gemms_.inputs);
  }
  double output_elements() const {
    return static_cast<double>((is(column) ? shape_.tokens() : shape_.own_tokens()) *
                               gemms_.outputs);
  }

  /// An operand is cast before it is gathered.
  NcclCall all_gather(std::int64_t width) const {
    return {Collective::all_gather, LayerGroup::tp,
            static_cast<double>(shape_.tokens() * width) * operand_bytes(gemms_.precision)};
  }
  NcclCall reduction(std::int64_t width) const {
    return {is_sequence_parallel() ? Collective::reduce_scatter : Collective::all_reduce,
            LayerGroup::tp, activation_bytes(shape_.tokens(), width)};
  }

  void count() {
    Weights shared;
    const double useful_rows =
        static_cast<double>(shape_.tokens()) / (is(replicated) ? shape_.layout.tp : 1);
    count_weight(recorder_, gemms_, is_trained_, useful_rows,
                 layer_.owns_weight ? recorder_.recording().dense : shared);
    if (layer_.bias) recorder_.add_weights(gemms_.outputs);
  }

  // Only a weight's gradient needs the input, and an adapter's needs it in 16 bits.
  void save_input() {
    if (!is_trained_ && !has_adapter()) return;
    const Recipe saved = is_trained_ ? gemms_.precision : Recipe::bf16;
    if (saved == Recipe::bf16 && layer_.input_is_saved) return;
    recorder_.save_input(input_elements() * operand_bytes(saved), layer_.input_producers);
  }

  /// The GEMM with the communication that it depends on, or that depends on it.
  Operation gemm_with(Pass pass, const NcclCall& call) {
    if (overlaps()) return {pass, gemm(pass), recorder_.if_needed(call), /*is_pipelined=*/true};
    recorder_.communicate(pass, call);
    return {pass, gemm(pass)};
  }

  void forward() {
    // A fused norm writes its output in FP8.
    const bool arrives_cast =
        recorder_.framework().fuses_elementwise && gemms_.precision != Recipe::nvfp4 &&
        (layer_.input_producers & modules_of(Module::layernorm)) != 0 && !layer_.input_is_saved;
    if (!arrives_cast) record_cast(recorder_, Pass::forward, gemms_.precision, input_elements());
    Operation whole{Pass::forward, gemm(Pass::forward)};
    if (is(column) && is_sequence_parallel())
      whole = gemm_with(Pass::forward, all_gather(gemms_.inputs));
    if (is(row)) whole = gemm_with(Pass::forward, reduction(gemms_.outputs));
    double saved_share = 0;
    for (const std::int64_t outputs : layer_.outputs) {
      if (recorder_.saves_next_matmul())
        saved_share += static_cast<double>(outputs) / static_cast<double>(gemms_.outputs);
    }
    whole.times = saved_share;
    if (whole.times > 0)
      recorder_.add_with_saved_output(whole, saved_share * output_elements() * kBf16Bytes);
    whole.times = 1 - saved_share;
    if (whole.times > 0) recorder_.add(whole);
  }

  // A column-parallel layer gathers its input again beside the input's gradient, and reduces that
  // gradient beside the weight's.
  void backward() {
    record_cast(recorder_, Pass::input_gradient, gemms_.precision, output_elements());
    Operation input_gradient{Pass::input_gradient, gemm(Pass::input_gradient)};
    Operation weight_gradient{Pass::weight_gradient, gemm(Pass::weight_gradient)};
    if (is(row) && is_sequence_parallel())
      input_gradient = gemm_with(Pass::input_gradient, all_gather(gemms_.outputs));
    if (is(column) && is_trained_) {
      if (is_sequence_parallel())
        input_gradient.communication = recorder_.if_needed(all_gather(gemms_.inputs));
      weight_gradient.communication = recorder_.if_needed(reduction(gemms_.inputs));
    } else if (is(column)) {
      recorder_.communicate(Pass::input_gradient, reduction(gemms_.inputs));
    }
    recorder_.add(input_gradient);
    if (is_trained_) recorder_.add(weight_gradient);
    if (is_trained_ && layer_.bias)
      recorder_.elementwise(Pass::weight_gradient, output_elements() * kBf16Bytes);
    recorder_.hold_briefly(activation_bytes(gemms_.rows(), gemms_.inputs + gemms_.outputs));
  }

  // Each part of a fused layer has its own pair of matrices, as in PEFT.
  void adapter() {
    const std::int64_t rank = shape_.settings.lora_rank;
    const std::int64_t ranks = rank * std::ssize(layer_.outputs);
    const double useful_rows = static_cast<double>(shape_.tokens()) / shape_.layout.tp;
    for (const WeightGemms& half : {WeightGemms{gemms_.groups, gemms_.inputs, ranks},
                                    WeightGemms{gemms_.groups, rank, gemms_.outputs}}) {
      count_weight(recorder_, half, /*is_trained=*/true, useful_rows, recorder_.recording().dense);
      for (const Pass pass : {Pass::forward, Pass::input_gradient, Pass::weight_gradient})
        recorder_.add({pass, half.gemm(pass, recorder_.framework())});
    }
    recorder_.save(activation_bytes(gemms_.rows(), ranks));
    recorder_.elementwise_both(3 * activation_bytes(gemms_.rows(), gemms_.outputs),
                               3 * activation_bytes(gemms_.rows(), gemms_.inputs));
  }

  Recorder& recorder_;
  const LinearLayer& layer_;
  const StepShape& shape_;
  WeightGemms gemms_;
  bool is_trained_;
};

}  // namespace

void record_linear(Recorder& recorder, const LinearLayer& layer) {
  LinearRecorder(recorder, layer).record();
}

}  // namespace twinrank::simulate
