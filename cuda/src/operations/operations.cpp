// Translates each of the core library's compute operations into kernel launches: allocates the
// outputs, and passes the operands to kernels.h as raw pointers and sizes.

#include "operations/operations.h"

#include <algorithm>
#include <cstring>

#include "kernels/wgmma/tensor_maps.h"
#include "twinrank/core/internal/refusals.h"
#include "twinrank/core/internal/tensor_cores.h"

namespace twinrank::cuda {
namespace {

using internal::Operand;
using kernels::Index;
using kernels::TypedPointer;

/// This function and `typed` give a null pointer for an optional operand that is absent.
template <typename T>
T* data_of(const Operand& x) {
  return x ? x.data_as<T>() : nullptr;
}

TypedPointer typed(const Operand& x) {
  return x ? TypedPointer{x.data(), x.dtype()} : TypedPointer{};
}

kernels::AttentionSizes sizes_of(const Operand& q) {
  return {.batch = q.dim(0), .queries = q.dim(1), .heads = q.dim(2), .head_dim = q.dim(3)};
}

/// Also queues the upload of the mask's documents, which the stream finishes before the kernels.
kernels::AttentionBlock block_of(Launcher& launcher, const op::AttentionBlock& block) {
  internal::Mask mask = block.spec.mask;
  if (mask.documents.count > 0) {
    const std::span starts(mask.documents.positions, mask.documents.count);
    mask.documents.positions =
        static_cast<const Index*>(launcher.upload_bytes(std::as_bytes(starts)));
  }
  return {.sizes = sizes_of(block.q),
          .keys = block.k.dim(1),
          .kv_heads = block.k.dim(2),
          .value_dim = block.v.dim(3),
          .mask = mask,
          .scores = block.spec.scores,
          .q = typed(block.q),
          .k = typed(block.k),
          .v = typed(block.v)};
}

kernels::SoftmaxState state_of(const op::SoftmaxState& state) {
  return {data_of<float>(state.weighted_values), data_of<float>(state.max),
          data_of<float>(state.sum)};
}

kernels::Routing routing_of(const internal::RouterSettings& settings, const Operand& probabilities,
                            const Operand& experts) {
  return {.settings = settings,
          .tokens = probabilities.dim(0),
          .experts = probabilities.dim(1),
          .top_k = experts.dim(1),
          .probabilities = data_of<float>(probabilities),
          .chosen = data_of<std::int32_t>(experts)};
}

kernels::CombineInputs combine_inputs_of(const Operand& rows, const Operand& positions,
                                         const Operand& weights) {
  return {.tokens = positions.dim(0),
          .top_k = positions.dim(1),
          .row_count = rows.dim(0),
          .width = rows.dim(1),
          .rows = typed(rows),
          .positions = data_of<Index>(positions),
          .weights = data_of<float>(weights)};
}

kernels::ScaledTensor scaled_tensor_of(const op::ScaledOperand& x) {
  const Shape shape = x.values.type().shape;
  return {.values = typed(x.values),
          .matrices = shape.with(-2, 1).with(-1, 1).elements(),
          .rows = shape[-2],
          .columns = shape[-1],
          .layout = x.layout,
          .scales = data_of<float>(x.scales),
          .scale_count = x.scales.elements()};
}

kernels::Accumulation accumulation_of(const op::ScaledMatmul& op) {
  using enum op::ScaledMatmul::Accumulation;
  if (op.accumulation == block_scaled) return kernels::Accumulation::block_scaled;
  return op.accumulation == fast ? kernels::Accumulation::fast : kernels::Accumulation::promoted;
}

std::vector<kernels::ScaledProblem> scaled_problems_of(const op::ScaledMatmul& op) {
  const Index columns = op.x.values.dim(1);
  std::vector<kernels::ScaledProblem> problems;
  problems.reserve(op.products.size());
  for (const op::ScaledMatmul::Product& p : op.products) {
    const Index x_start = (p.first_row * columns) + p.first_k;
    const Index weight_start = (p.weight_matrix * p.n * columns) + p.first_k;
    problems.push_back({{p.m, p.n, p.k, x_start, weight_start, p.bias_start, p.out_start},
                        p.first_row,
                        p.weight_matrix,
                        p.first_k});
  }
  return problems;
}

/// Has one overload for each operation and no catch-all, so a missing operation does not compile.
class OperationVisitor {
 public:
  OperationVisitor(Launcher& launcher, ValueChecks& checks, Arithmetic arithmetic)
      : launcher_(launcher), checks_(checks), arithmetic_(arithmetic) {}

  void operator()(const op::Fill& op) {
    const Array element = op.element();
    std::uint64_t bits = 0;
    std::memcpy(&bits, element.bytes().data(), element.bytes().size());
    kernels::fill(launcher_, allocate(op.out), op.out.elements(), bits);
  }

  void operator()(const op::Upload& op) {
    launcher_.allocate(op.out);
    launcher_.upload_to(op.out, op.values.bytes());
  }

  /// GpuExecutor::answer_reads copies the value to the host, together with the other ranks' reads.
  void operator()(const op::Read& /*op*/) {}

  void operator()(const op::Copy& op) {
    launcher_.allocate(op.out);
    if (op.out.elements() == 0) return;
    std::vector<kernels::StridedCopy> pieces;
    pieces.reserve(op.pieces.size());
    for (const op::Copy::Piece& piece : op.pieces) {
      pieces.push_back({op.sources[piece.source].data() + piece.from_bytes,
                        op.out.data() + piece.to_bytes, piece.run_bytes, piece.runs,
                        piece.from_pitch_bytes, piece.to_pitch_bytes});
    }
    kernels::copy(launcher_, pieces);
  }

  void operator()(const op::Quantize& op) {
    launcher_.allocate(op.out.values);
    if (op.computes_scales) launcher_.allocate(op.out.scales);
    kernels::quantize(launcher_, typed(op.x),
                      {op.transpose, op.computes_scales, op.power_of_two_scales},
                      scaled_tensor_of(op.out));
  }

  void operator()(const op::Dequantize& op) {
    kernels::dequantize(launcher_, scaled_tensor_of(op.x), allocate(op.out));
  }

  void operator()(const op::ScaledMatmul& op) {
    const bool on_tensor_cores = uses_tensor_cores(op.x.values, op.weight.values);
    const std::vector<kernels::ScaledProblem> problems = scaled_problems_of(op);
    if (on_tensor_cores) require_float8_wgmma(problems);
    const auto gemm = on_tensor_cores ? kernels::scaled_gemm_with_wgmma : kernels::scaled_gemm;
    gemm(launcher_,
         {accumulation_of(op), scaled_tensor_of(op.x), scaled_tensor_of(op.weight), typed(op.bias),
          allocate(op.out)},
         problems);
  }

  void operator()(const op::Convert& op) {
    kernels::convert(launcher_, op.x.elements(), typed(op.x), allocate(op.out));
  }

  void operator()(const op::Scale& op) {
    kernels::scale(launcher_, op.x.elements(), typed(op.x), op.operand, op.divides,
                   allocate_in_place(op.out, op.x));
  }

  void operator()(const op::Add& op) {
    launcher_.allocate_in_place(op.out, op.a);
    // `b` may cover only part of `a`. Unless the add is in place, the rest of `a` must be copied.
    if (op.b.elements() < op.a.elements() && op.out.data() != op.a.data()) {
      launcher_.check(cudaMemcpyAsync(op.out.data(), op.a.data(), op.a.size_bytes(),
                                      cudaMemcpyDeviceToDevice, launcher_.stream()));
    }
    const Index offset_bytes = op.first_element * element_bytes(op.a.dtype());
    kernels::add(launcher_, op.b.elements(), {op.a.data() + offset_bytes, op.a.dtype()},
                 typed(op.b), {op.out.data() + offset_bytes, op.out.dtype()});
  }

  void operator()(const op::Swiglu& op) {
    kernels::swiglu(launcher_, op.gate.elements(), typed(op.gate), typed(op.up),
                    allocate_in_place(op.out, op.gate));
  }

  void operator()(const op::SwigluBackward& op) {
    kernels::swiglu_backward(launcher_, op.gate.elements(), typed(op.grad_out), typed(op.gate),
                             typed(op.up), allocate_in_place(op.grad_gate, op.grad_out),
                             allocate(op.grad_up));
  }

  void operator()(const op::Matmul& op) {
    std::vector<kernels::GemmProblem> problems;
    problems.reserve(op.products.size());
    for (const op::Matmul::Product& p : op.products) {
      problems.push_back({p.m, p.n, p.k, p.a_start, p.b_start, p.bias_start, p.out_start});
    }
    const auto on_tensor_cores =
        launcher_.device().has_wgmma() ? kernels::gemm_with_wgmma : kernels::gemm_on_tensor_cores;
    const auto gemm = uses_tensor_cores(op.a, op.b) ? on_tensor_cores : kernels::gemm;
    gemm(launcher_,
         {op.transpose_a, op.transpose_b, typed(op.a), typed(op.b), typed(op.bias),
          typed(op.accumulator), allocate_in_place(op.out, op.accumulator)},
         problems);
  }

  void operator()(const op::Attend& op) {
    allocate_in_place(op.after.weighted_values, op.before.weighted_values);
    allocate(op.after.max);
    allocate(op.after.sum);
    const auto attend = uses_tensor_cores(op.block.q, op.block.k) ? kernels::attend_on_tensor_cores
                                                                  : kernels::attend;
    attend(launcher_, block_of(launcher_, op.block), state_of(op.before), state_of(op.after));
  }

  void operator()(const op::FinishAttention& op) {
    kernels::finish_attention(launcher_, sizes_of(op.out), state_of(op.state), typed(op.sinks),
                              allocate(op.out), allocate<float>(op.softmax_lse));
  }

  void operator()(const op::AttentionDelta& op) {
    kernels::attention_delta(launcher_, sizes_of(op.dout), typed(op.dout), typed(op.out),
                             allocate<float>(op.delta));
  }

  void operator()(const op::AttendBackward& op) {
    allocate_in_place(op.dq, op.dq_before);
    const auto attend_backward = uses_tensor_cores(op.block.q, op.block.k)
                                     ? kernels::attend_backward_on_tensor_cores
                                     : kernels::attend_backward;
    attend_backward(launcher_,
                    {block_of(launcher_, op.block), typed(op.dout), data_of<float>(op.softmax_lse),
                     data_of<float>(op.delta), data_of<float>(op.dq_before), data_of<float>(op.dq),
                     allocate<float>(op.dk), allocate<float>(op.dv)});
  }

  void operator()(const op::SinksBackward& op) {
    kernels::sinks_backward(launcher_, {.batch = op.delta.dim(0),
                                        .heads = op.delta.dim(1),
                                        .queries = op.delta.dim(2),
                                        .sinks = typed(op.sinks),
                                        .softmax_lse = data_of<float>(op.softmax_lse),
                                        .delta = data_of<float>(op.delta),
                                        .grad_sinks = allocate(op.grad_sinks)});
  }

  void operator()(const op::Route& op) {
    allocate(op.probabilities);
    allocate(op.experts);
    kernels::route(launcher_, data_of<float>(op.logits), typed(op.selection_bias),
                   routing_of(op.settings, op.probabilities, op.experts),
                   allocate<float>(op.weights));
  }

  void operator()(const op::RouteBackward& op) {
    require_in_range("experts", op.experts, op.probabilities.dim(1));
    kernels::route_backward(launcher_, routing_of(op.settings, op.probabilities, op.experts),
                            data_of<float>(op.grad_weights), allocate<float>(op.grad_logits));
  }

  void operator()(const op::PlaceByKey& op) {
    if (!op.sparse) require_in_range("keys", op.keys, op.counts.elements());
    const kernels::MatrixShape shape{op.sparse ? op.keys.dim(0) : op.keys.elements(),
                                     op.keys_per_token()};
    kernels::place_by_key(launcher_, data_of<std::int32_t>(op.keys), shape, op.destinations,
                          allocate<Index>(op.positions), allocate<Index>(op.counts));
  }

  void operator()(const op::Dispatch& op) {
    require_distinct_rows(op.positions, op.rows.dim(0), op.sparse);
    kernels::dispatch(launcher_, op.tokens.data(), data_of<Index>(op.positions),
                      {op.positions.dim(0), op.positions.dim(1)}, op.rows.dim(0),
                      op.tokens.dim(1) * element_bytes(op.tokens.dtype()), allocate(op.rows).data);
  }

  void operator()(const op::Combine& op) {
    require_in_range("positions", op.positions, op.rows.dim(0), op.sparse);
    kernels::combine(launcher_, combine_inputs_of(op.rows, op.positions, op.weights),
                     allocate(op.out));
  }

  void operator()(const op::CombineBackward& op) {
    require_distinct_rows(op.positions, op.rows.dim(0), op.sparse);
    kernels::combine_backward(launcher_, combine_inputs_of(op.rows, op.positions, op.weights),
                              typed(op.grad_out), allocate(op.grad_rows),
                              allocate<float>(op.grad_weights));
  }

  void operator()(const op::SumSegments& op) {
    kernels::sum_segments(launcher_, typed(op.x), op.lengths, allocate<Index>(op.sums));
  }

  void operator()(const op::CausalConv& op) {
    const kernels::ConvInputs in = checked_convolution(op.in);
    kernels::convolve(launcher_, in, allocate(op.y));
  }

  void operator()(const op::CausalConvBackward& op) {
    const kernels::ConvInputs in = checked_convolution(op.in);
    kernels::convolve_backward(launcher_, in, typed(op.grad_y),
                               {allocate(op.grad_halo), allocate(op.grad_x),
                                allocate(op.grad_weight), allocate(op.grad_bias)});
  }

  /// An op::Work stands for a kernel that has a cost but no implementation. It serves only to
  /// predict time, so running it is an error.
  void operator()(const op::Work& op) {
    reject(launcher_.activity(), internal::refusal::work_without_values(op.name));
  }

 private:
  /// True for operands of one 16-bit type under ampere or hopper, and for FP8 under hopper.
  bool uses_tensor_cores(const Operand& a, const Operand& b) const {
    return internal::TensorCores::of(arithmetic_, a.dtype(), b.dtype()).has_value();
  }

  /// Only wgmma gives hopper's bits for FP8, so no other kernel can take what it cannot.
  void require_float8_wgmma(const std::vector<kernels::ScaledProblem>& problems) const {
    launcher_.device().require_hopper_float8();
    const auto large = std::ranges::find_if_not(problems, kernels::fits_tensor_maps);
    if (large == problems.end()) return;
    throw ResourceError(fmt::format(
        "{}: the FP8 GEMM has M = {}, N = {} and K = {}, but in the hopper arithmetic a GPU takes "
        "at most {} (2^31 - 1,024) of each; split the GEMM, or use portable or --backend sim",
        launcher_.activity().text(), large->m, large->n, large->k, kernels::kLargestMappedSize));
  }

  TypedPointer allocate(const Operand& out) {
    launcher_.allocate(out);
    return typed(out);
  }
  template <typename T>
  T* allocate(const Operand& out) {
    return static_cast<T*>(allocate(out).data);
  }
  TypedPointer allocate_in_place(const Operand& out, const Operand& input) {
    launcher_.allocate_in_place(out, input);
    return typed(out);
  }

  /// Queues a kernel that checks that every index is in [0, limit). As with the checks below, a
  /// failure is thrown later, when the host next waits. `role` names the operand in the message.
  /// A `sparse` operation also takes kNoRow.
  void require_in_range(const char* role, const Operand& indices, Index limit,
                        bool sparse = false) {
    kernels::check_in_range(launcher_, typed(indices), indices.elements(),
                            sparse ? internal::kNoRow : 0, limit,
                            checks_.add(launcher_, [=](Index value) {
                              return internal::refusal::out_of_range(role, value, limit);
                            }));
  }

  void require_distinct_rows(const Operand& positions, Index row_count, bool sparse) {
    require_in_range("positions", positions, row_count, sparse);
    kernels::check_distinct(launcher_, data_of<Index>(positions), positions.elements(), row_count,
                            checks_.add(launcher_, internal::refusal::repeated_position));
  }

  /// Queues a check that cu_seqlens never decreases, and returns the convolution's operands.
  kernels::ConvInputs checked_convolution(const op::ConvInputs& in) {
    kernels::check_ascending(
        launcher_, typed(in.cu_seqlens), in.cu_seqlens.elements(),
        checks_.add(launcher_, [](Index) { return internal::refusal::unordered_starts(); }));
    return {.tokens = in.x.dim(0),
            .channels = in.x.dim(1),
            .width = in.weight.dim(1),
            .first_token = in.first_token,
            .halo_tokens = in.halo.dim(0),
            .cu_seqlens_size = in.cu_seqlens.elements(),
            .silu = in.silu,
            .halo = typed(in.halo),
            .x = typed(in.x),
            .weight = typed(in.weight),
            .bias = typed(in.bias),
            .cu_seqlens = typed(in.cu_seqlens)};
  }

  Launcher& launcher_;
  ValueChecks& checks_;
  Arithmetic arithmetic_;
};

}  // namespace

void queue_operation(Launcher& launcher, ValueChecks& checks, const op::Compute& operation,
                     Arithmetic arithmetic) {
  std::visit(OperationVisitor(launcher, checks, arithmetic), operation);
}

}  // namespace twinrank::cuda
