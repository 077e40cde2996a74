#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "twinrank/core/array.h"

namespace twinrank::entries {

/// Checks inputs against named axes, such as [batch, seq, heads, head_dim]. The first tensor that
/// has an axis sets the axis's size, and every later tensor and rank must agree. A failed check
/// throws InputError, naming the rank, the input, its type, and where the expected value came from.
class InputCheck {
 public:
  using Axes = std::span<const std::string_view>;
  using AxisList = std::initializer_list<std::string_view>;

  /// Selects the rank whose inputs the following calls check.
  void begin_rank(int rank, const TensorTypes& inputs);

  bool has(std::string_view name) const { return inputs_->contains(name); }
  /// Throws if the input is missing.
  const TensorType& type_of(std::string_view name) const;
  /// Like `has`, but throws unless every rank so far gives the same answer.
  bool all_have(std::string_view name);

  /// Checks both `shared_float_type` and `shape`.
  void floats(std::string_view name, Axes axes);
  void floats(std::string_view name, AxisList axes) { floats(name, Axes(axes)); }
  /// Like `floats`, but also accepts float32, in which models often keep small weights while their
  /// activations have 16 bits.
  void floats_or_float32(std::string_view name, AxisList axes);
  /// Requires float32, bfloat16 or float16, and the same one for every input checked this way.
  void shared_float_type(std::string_view name);
  void dtype(std::string_view name, DType dtype) const;
  void shape(std::string_view name, Axes axes);
  void shape(std::string_view name, AxisList axes) { shape(name, Axes(axes)); }
  /// Requires the dtype that the first rank has for this input.
  void same_dtype(std::string_view name);
  /// Requires the dtype and the shape that the first rank has for this input.
  void same_type(std::string_view name);
  /// Requires int32 or int64, and checks the shape.
  void integers(std::string_view name, AxisList axes);
  /// Checks only the input's axis at `index`.
  void axis(std::string_view name, int index, std::string_view axis);

  /// Sets an axis's size. `origin` says where the size comes from, and ends an error message:
  /// "experts is 8 in parameter 'num_experts'".
  void set_size(std::string_view axis, std::int64_t size, std::string origin);
  /// Forgets an axis's size, for an axis that may differ between ranks.
  void forget_size(std::string_view axis) { sizes_.erase(axis); }
  std::int64_t size(std::string_view axis) const { return sizes_.at(axis).value; }

  /// Throws "rank 2: input 'k' is float32[1, 5], PROBLEM".
  [[noreturn]] void refuse_input(std::string_view name, std::string_view problem) const;

 private:
  /// A value that later inputs must match, and where the value came from.
  template <typename T>
  struct Expected {
    T value;
    std::string origin;
  };

  std::string origin_in(std::string_view name) const;
  const Expected<TensorType>& first_type_of(std::string_view name);
  /// Sets the axis to `size` if the axis is new, and returns the axis's expected size.
  const Expected<std::int64_t>& bind(std::string_view axis, std::int64_t size,
                                     std::string_view name);

  int rank_ = 0;
  const TensorTypes* inputs_ = nullptr;
  /// The keys are string literals, so the views never dangle.
  std::map<std::string_view, Expected<std::int64_t>> sizes_;
  Named<Expected<bool>> presence_;
  Named<Expected<TensorType>> types_;
  std::optional<Expected<DType>> float_type_;
};

}  // namespace twinrank::entries
