// A ring's steps repeat, so each kind of step is recorded once, with a count. The tests hold the
// result to estimates of the catalogue's ring and Ulysses attention.

#include "planning/layers/core_attention.h"

#include <algorithm>

#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;

class CoreAttentionRecorder {
 public:
  CoreAttentionRecorder(Recorder& recorder, const CoreAttention& attention)
      : recorder_(recorder),
        attention_(attention),
        layout_(recorder.layout()),
        tokens_(recorder.shape().local_sequence_tokens()),
        sequence_(recorder.shape().sequence_tokens),
        span_(attention.chunk > 0 ? std::min(attention.chunk, sequence_) : sequence_),
        window_(attention.sliding_window < span_ ? attention.sliding_window : 0) {}

  void record() {
    count_flops();
    recorder_.save_input(query_bytes() + key_and_value_bytes(), attention_.input_producers);
    recorder_.save_input(output_bytes());
    recorder_.hold_briefly(query_bytes() + key_and_value_bytes() + output_bytes());
    recorder_.within(Module::core_attn, [&] {
      if (layout_.attention == AttentionKernel::unfused) {
        unfused();
      } else if (layout_.cp > 1 && layout_.context == Context::ulysses) {
        ulysses();
      } else if (layout_.cp > 1 && window_ > 0 && 4 * window_ <= span_) {
        with_halo();
      } else if (tokens_ >= span_) {
        both_passes(whole_spans(tokens_, attention_.heads, attention_.kv_heads));
      } else {
        ring(divide_up(span_, tokens_));
      }
    });
  }

 private:
  double bytes_of(std::int64_t width) const {
    return activation_bytes(recorder_.shape().tokens(), width);
  }
  double query_bytes() const { return bytes_of(attention_.heads * attention_.head_dim); }
  double output_bytes() const { return bytes_of(attention_.heads * attention_.value_dim); }
  double key_and_value_bytes() const {
    return bytes_of(attention_.kv_heads * (attention_.head_dim + attention_.value_dim));
  }

  // As is usual for MFU, a causal query sees half of its span on average, and the backward pass
  // counts twice the forward pass.
  void count_flops() {
    const auto span = static_cast<double>(span_);
    const double reach = window_ > 0 ? static_cast<double>(window_) : span;
    const double keys_per_query = reach * (1 - (reach / span / 2));
    recorder_.recording().model_flops +=
        3 * 2 * keys_per_query * static_cast<double>(recorder_.shape().tokens()) *
        static_cast<double>(attention_.heads * (attention_.head_dim + attention_.value_dim));
  }

  trace::Attention kernel(std::int64_t queries, std::int64_t keys) const {
    return {.batch = layout_.micro_batch,
            .heads = attention_.heads,
            .kv_heads = attention_.kv_heads,
            .head_dim = attention_.head_dim,
            .value_dim = attention_.value_dim == attention_.head_dim ? 0 : attention_.value_dim,
            .queries = queries,
            .keys = keys};
  }

  /// For a rank that holds whole sequences or chunks. Chunks are a batch of shorter sequences.
  trace::Attention whole_spans(std::int64_t tokens, std::int64_t heads,
                               std::int64_t kv_heads) const {
    const std::int64_t spans = divide_up(tokens, span_);
    trace::Attention causal = kernel(divide_up(tokens, spans), divide_up(tokens, spans));
    causal.batch *= spans;
    causal.heads = heads;
    causal.kv_heads = kv_heads;
    causal.causal = true;
    causal.sliding_window = window_;
    return causal;
  }

  void both_passes(trace::Attention attention) {
    recorder_.add_with_saved_output({Pass::forward, attention}, output_bytes());
    attention.backward = true;
    recorder_.add({Pass::input_gradient, attention});
  }

  // Each step but the last sends keys and values on while it computes. In the backward pass their
  // gradients go with them, and take one more hop to get home.
  void ring(std::int64_t ranks) {
    trace::Attention own = kernel(tokens_, tokens_);
    own.causal = true;
    // Under zigzag, every later step has half of the pairs. Otherwise the last rank has them all.
    trace::Attention other = kernel(tokens_, tokens_);
    if (layout_.context == Context::zigzag) other.keys = divide_up(tokens_, 2);
    other.accumulates = true;
    const auto between = static_cast<double>(ranks - 2);
    const NcclCall keys{Collective::send_recv, LayerGroup::cp, key_and_value_bytes()};
    recorder_.add_with_saved_output({Pass::forward, own, keys}, output_bytes());
    recorder_.add_with_saved_output({Pass::forward, other, keys, false, between}, 0);
    recorder_.add_with_saved_output({Pass::forward, other}, 0);
    own.backward = other.backward = true;
    const NcclCall with_gradients{keys.collective, keys.group, 2 * keys.bytes};
    recorder_.add({Pass::input_gradient, own, keys});
    recorder_.add({Pass::input_gradient, other, with_gradients, false, between});
    recorder_.add({Pass::input_gradient, other, keys});
    recorder_.communicate(Pass::input_gradient, keys);
    recorder_.elementwise(Pass::input_gradient, 3 * keys.bytes * static_cast<double>(ranks),
                          static_cast<int>(ranks));
    recorder_.hold_briefly((4 * keys.bytes) + (2 * query_bytes()) + output_bytes());
  }

  // With a short window, a rank needs only the keys and values just before its own. A long one
  // would need most of them at once, so it is priced as a ring without a window.
  void with_halo() {
    const std::int64_t pieces = layout_.context == Context::zigzag ? 2 : 1;
    const std::int64_t queries = divide_up(tokens_, pieces);
    trace::Attention local = kernel(queries, queries + window_);
    local.batch *= pieces;
    local.causal = true;
    local.sliding_window = window_;
    local.query_positions.first = window_;
    const NcclCall halo{Collective::send_recv, LayerGroup::cp,
                        key_and_value_bytes() * static_cast<double>(pieces * window_) /
                            static_cast<double>(tokens_)};
    recorder_.communicate(Pass::forward, halo);
    recorder_.save(halo.bytes);
    both_passes(local);
    recorder_.communicate(Pass::input_gradient, halo);
  }

  // Key and value heads are repeated until every rank gets one. Each all-to-all has a copy that
  // reorders its tensor.
  void ulysses() {
    const std::int64_t kv_heads = divide_up(attention_.kv_heads, layout_.cp);
    const double repeats =
        static_cast<double>(kv_heads * layout_.cp) / static_cast<double>(attention_.kv_heads);
    const double half = repeats * key_and_value_bytes() / 2;
    for (const double bytes : {query_bytes(), half, half, output_bytes()}) {
      for (const Pass pass : {Pass::forward, Pass::input_gradient})
        recorder_.communicate(pass, {Collective::all_to_all, LayerGroup::cp, bytes});
      recorder_.elementwise_both(2 * bytes, 2 * bytes);
    }
    // The output is saved as it was computed, and again as the next layer takes it.
    recorder_.save(output_bytes() + ((repeats - 1) * key_and_value_bytes()));
    both_passes(whole_spans(sequence_, attention_.heads / layout_.cp, kv_heads));
  }

  // Batched GEMMs, with every score in memory, masked or not.
  void unfused() {
    const std::int64_t batch = layout_.micro_batch * attention_.heads;
    const auto multiply = [&](Pass pass, std::int64_t n, std::int64_t k, double times) {
      recorder_.add({pass, trace::Gemm{.problems = {{tokens_, n, k, batch}}}, {}, false, times});
    };
    multiply(Pass::forward, tokens_, attention_.head_dim, 1);
    multiply(Pass::forward, attention_.value_dim, tokens_, 1);
    multiply(Pass::input_gradient, tokens_, attention_.value_dim, 1);
    multiply(Pass::input_gradient, attention_.value_dim, tokens_, 1);
    multiply(Pass::input_gradient, attention_.head_dim, tokens_, 2);
    const double scores = activation_bytes(batch * tokens_, tokens_);
    recorder_.elementwise_both(2 * scores, 3 * scores);
    recorder_.save(scores);
    if (attention_.dropout) {
      const double mask = scores / kBf16Bytes;
      recorder_.elementwise_both((2 * scores) + mask, (2 * scores) + mask);
      recorder_.save(scores + mask);
    }
    recorder_.elementwise(Pass::forward, 2 * output_bytes());
    recorder_.hold_briefly(2 * scores);
  }

  Recorder& recorder_;
  const CoreAttention& attention_;
  const Layout& layout_;
  /// Of one sequence: on this rank, and in all.
  std::int64_t tokens_;
  std::int64_t sequence_;
  /// The tokens that attend to each other: a chunk, or the whole sequence.
  std::int64_t span_;
  /// 0 if it hides nothing.
  std::int64_t window_;
};

}  // namespace

void record_core_attention(Recorder& recorder, const CoreAttention& attention) {
  CoreAttentionRecorder(recorder, attention).record();
}

}  // namespace twinrank::simulate
