#pragma once

// A "twin" is a plain scalar implementation of one operation, written from docs/arithmetic.md.
// Every back end's kernel must give the same bits as the twin. Twins take and return tensors under
// the names that the operation's header uses, and `?` below marks an optional tensor.

#include <vector>

#include "twinrank/core/arithmetic.h"
#include "twinrank/core/array.h"
#include "twinrank/core/float8.h"
#include "twinrank/core/group.h"
#include "twinrank/core/internal/attention_ops.h"
#include "twinrank/core/internal/routing_steps.h"

namespace twinrank::twin {

Array convert(const Array& x, DType dtype);
Array add(const Array& a, const Array& b);
Array multiply(const Array& x, float factor);
Array divide(const Array& x, float divisor);
Array swiglu(const Array& gate, const Array& up);
/// Returns gate, up.
Arrays swiglu_backward(const Array& grad_out, const Array& gate, const Array& up);

/// Takes a, b, bias?, accumulator?.
Array matmul(const Arrays& in, bool transpose_a, bool transpose_b, DType dtype,
             Arithmetic arithmetic = Arithmetic::portable);

/// Takes x, and optionally the scales to use. Returns values, scales.
Arrays quantize(const Arrays& in, const QuantizeOptions& options);
/// Takes values, scales.
Array dequantize(const Arrays& in, Scaling scaling, DType dtype);
/// Takes x, x_scale, weight, weight_scale, bias?.
Array scaled_matmul(const Arrays& in, Scaling x_scaling, Scaling weight_scaling,
                    const ScaledMatmulOptions& options, Arithmetic arithmetic);

/// Takes q, k, v and an optional state. Returns the state: weighted_values, max, sum.
Arrays attend(const Arrays& in, const internal::AttentionSpec& spec,
              Arithmetic arithmetic = Arithmetic::portable);
/// Takes the state, and sinks?. Returns out, softmax_lse.
Arrays finish_attention(const Arrays& in, DType dtype);
Array attention_delta(const Array& dout, const Array& out);
/// Takes q, k, v, dout, softmax_lse, delta, dq?. Returns dq, dk, dv.
Arrays attend_backward(const Arrays& in, const internal::AttentionSpec& spec,
                       Arithmetic arithmetic = Arithmetic::portable);
/// Takes sinks, softmax_lse, delta.
Array sinks_backward(const Arrays& in);

/// Returns probabilities, experts, weights. The selection bias may be empty.
Arrays route(const Array& logits, std::int64_t top_k, const internal::RouterSettings& settings = {},
             const std::vector<float>& selection_bias = {});
Array route_backward(const Arrays& routing, const Array& grad_weights,
                     const internal::RouterSettings& settings = {});
/// Both return positions, counts.
Arrays place_by_key(const Array& keys, std::int64_t key_count);
Arrays place_sparse(const Array& experts, const internal::Destinations& destinations);
// The three twins below skip a choice whose position is kNoRow.
Array dispatch(const Array& tokens, const Array& positions);
Array combine(const Array& rows, const Array& positions, const Array& weights);
/// Returns rows, weights.
Arrays combine_backward(const Array& grad_out, const Array& rows, const Array& positions,
                        const Array& weights);

/// Takes halo, x, weight, bias?, cu_seqlens.
Array convolve(const Arrays& in, std::int64_t first_token, bool silu);
/// Takes the inputs of `convolve`, and grad_y. Returns halo, x, weight, bias?.
Arrays convolve_backward(const Arrays& in, std::int64_t first_token, bool silu);

/// The result of an all-reduce, given each group member's array. Members are reduced in order.
Array reduce(const std::vector<Array>& members, Reduction reduction);

}  // namespace twinrank::twin
