// Mamba-2 and gated DeltaNet. Both project their input, convolve it over the last few tokens, scan
// it chunk by chunk with a state for each head, and then gate, normalise and project the result.
// Under context parallelism the convolution exchanges a halo, and the ranks all-gather their
// shards' final states.

#include <algorithm>

#include "planning/layers/blocks.h"
#include "planning/layers/linear.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/core/trace.h"

namespace twinrank::simulate {
namespace {

/// One tensor-parallel rank's sizes.
struct Scan {
  std::int64_t conv_channels = 0, conv_kernel = 0;
  /// The width of the output, and of its gate.
  std::int64_t width = 0;
  std::int64_t state_elements = 0;
  std::int64_t chunk = 0;
  double forward_flops_per_token = 0;
};

/// The catalogue's context-parallel convolution, on two ranks if it needs a halo.
Trace convolution_trace(const StepShape& shape, const Scan& scan, bool backward) {
  const Algorithm& convolution = find_algorithm("causal-conv1d");
  const int ranks = std::min(shape.layout.cp, 2);
  return record_trace(convolution, make_workload(convolution, ranks,
                                                 {{"seq", ranks * shape.tokens()},
                                                  {"channels", scan.conv_channels},
                                                  {"width", scan.conv_kernel},
                                                  {"dtype", "bfloat16"},
                                                  {"activation", "silu"},
                                                  {"backward", std::int64_t{backward ? 1 : 0}}}));
}

// The last rank receives the halo, and sends its gradient back.
void record_convolution(Recorder& recorder, const Scan& scan) {
  const std::size_t forward_steps =
      convolution_trace(recorder.shape(), scan, false).data().programs.back().steps.size();
  const Trace trace = convolution_trace(recorder.shape(), scan, true);
  const internal::TraceData& data = trace.data();
  const trace::Program& program = data.programs.back();
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    const trace::Step& step = program.steps[i];
    const Pass pass = i < forward_steps ? Pass::forward : Pass::input_gradient;
    if (step.kind == trace::Step::Kind::kernel) recorder.add({pass, data.kernels[step.detail]});
    if (step.kind != trace::Step::Kind::exchange) continue;
    const trace::Exchange& exchange = program.exchanges[step.detail];
    for (const trace::Message& message :
         pass == Pass::forward ? program.receives_of(exchange) : program.sends_of(exchange)) {
      recorder.communicate(pass, {Collective::send_recv, LayerGroup::cp,
                                  static_cast<double>(data.types[message.type].size_bytes())});
    }
  }
}

// The forward pass has five kernels, which write each chunk's state in float32, pass the states on,
// and read them. The backward pass computes all that again, and then twice as much for gradients.
void record_scan(Recorder& recorder, const Scan& scan) {
  constexpr double kForwardKernels = 5;
  const std::int64_t tokens = recorder.shape().tokens();
  const double state_bytes = kFloat32Bytes * static_cast<double>(scan.state_elements);
  const double flops = scan.forward_flops_per_token * static_cast<double>(tokens);
  const double traffic_bytes =
      (2 * activation_bytes(tokens, scan.conv_channels + scan.width)) +
      (4 * state_bytes * static_cast<double>(tokens) / static_cast<double>(scan.chunk));
  const double share = kForwardKernels * recorder.framework().scan_share;
  const trace::Declared kernel{.flops = flops / share,
                               .memory_traffic_bytes = traffic_bytes / share};
  recorder.add({.pass = Pass::forward, .kernel = kernel, .times = kForwardKernels});
  recorder.add({.pass = Pass::input_gradient, .kernel = kernel, .times = 3 * kForwardKernels});
  recorder.recording().model_flops += 3 * flops;
  recorder.hold_briefly(traffic_bytes / 2);
  const double all_states_bytes =
      state_bytes * recorder.layout().micro_batch * recorder.layout().cp;
  for (const Pass pass : {Pass::forward, Pass::input_gradient})
    recorder.communicate(pass, {Collective::all_gather, LayerGroup::cp, all_states_bytes});
}

/// `per_head_outputs` are the projection's scalars for each head, such as Mamba's time steps.
void record_mixer(Recorder& recorder, const Scan& scan, std::int64_t per_head_outputs, bool bias) {
  const std::int64_t tokens = recorder.shape().tokens();
  const std::int64_t projected = scan.width + scan.conv_channels + per_head_outputs;
  record_linear(
      recorder,
      {LinearLayer::Parallelism::column, recorder.hidden(), {projected}, bias, kFromNorm});
  recorder.save(activation_bytes(tokens, projected));
  recorder.add_weights(scan.conv_channels * scan.conv_kernel);
  record_convolution(recorder, scan);
  record_scan(recorder, scan);
  // The norm also reads the gate, and writes its gradient.
  const double bytes = activation_bytes(tokens, scan.width);
  recorder.save(bytes);
  recorder.elementwise_both(3 * bytes, 5 * bytes);
  record_linear(recorder, {LinearLayer::Parallelism::row, scan.width, {recorder.hidden()}, bias});
}

}  // namespace

// Within a chunk, each group has a GEMM of C and B, and each head applies it to x. Each head also
// adds the chunk to its state, and reads the state.
void record_block(Recorder& recorder, const internal::Mamba2& mamba) {
  const std::int64_t heads = recorder.split(mamba.heads);
  const std::int64_t group_width = recorder.split(mamba.groups) * mamba.state;
  const std::int64_t width = heads * mamba.head_dim;
  const Scan scan{
      .conv_channels = width + (2 * group_width),
      .conv_kernel = mamba.conv_kernel,
      .width = width,
      .state_elements = width * mamba.state,
      .chunk = mamba.chunk,
      .forward_flops_per_token = 2 * static_cast<double>((mamba.chunk * (group_width + width)) +
                                                         (2 * width * mamba.state))};
  // dt_bias, A_log and D, the norm, and the convolution's bias.
  recorder.add_weights((3 * heads) + width + (mamba.conv_bias ? scan.conv_channels : 0));
  record_mixer(recorder, scan, heads, mamba.bias);
}

// Within a chunk, each head has three GEMMs over its keys and two over its values. Three more
// involve its state.
void record_block(Recorder& recorder, const internal::GatedDeltaNet& net) {
  // flash-linear-attention's, which no config.json sets.
  constexpr std::int64_t kChunk = 64;
  const std::int64_t heads = recorder.split(net.value_heads);
  const std::int64_t width = heads * net.value_dim;
  const Scan scan{.conv_channels = width + (2 * recorder.split(net.key_heads) * net.key_dim),
                  .conv_kernel = net.conv_kernel,
                  .width = width,
                  .state_elements = width * net.key_dim,
                  .chunk = kChunk,
                  .forward_flops_per_token =
                      2 * static_cast<double>((kChunk * ((3 * heads * net.key_dim) + (2 * width))) +
                                              (3 * width * net.key_dim))};
  // dt_bias and A_log, and a norm that the heads share.
  recorder.add_weights((2 * heads) + net.value_dim);
  record_mixer(recorder, scan, 2 * heads, /*bias=*/false);
  // The convolution and the scan are separate operators, so the scan saves its own inputs.
  recorder.save(activation_bytes(recorder.shape().tokens(), scan.conv_channels));
}

}  // namespace twinrank::simulate
