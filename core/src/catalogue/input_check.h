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

/// Checks inputs against named axes, such as [batch, seq, heads, head_dim]. The first tensor to
/// have an axis fixes its size, for every later tensor and rank that this object sees.
/// Every check throws InputError, with the rank, the name, the value and where the rule came from.
class InputCheck {
 public:
  using Axes = std::span<const std::string_view>;
  using AxisList = std::initializer_list<std::string_view>;

  void begin_rank(int rank, const TensorTypes& inputs);

  bool has(std::string_view name) const { return inputs_->contains(name); }
  /// Refuses an input that is missing.
  const TensorType& type_of(std::string_view name) const;
  /// Like `has`, but every rank must give the same answer.
  bool all_have(std::string_view name);

  /// An input in the one floating type that all such inputs share.
  void floats(std::string_view name, Axes axes);
  void floats(std::string_view name, AxisList axes) { floats(name, Axes(axes)); }
  /// Models often keep small weights in float32 beside 16-bit activations.
  void floats_or_float32(std::string_view name, AxisList axes);
  void shared_float_type(std::string_view name);
  void dtype(std::string_view name, DType dtype) const;
  void shape(std::string_view name, Axes axes);
  void shape(std::string_view name, AxisList axes) { shape(name, Axes(axes)); }
  /// Each of these must be as on the first rank to have the input.
  void same_dtype(std::string_view name);
  void same_type(std::string_view name);
  /// An int32 or int64 input.
  void integers(std::string_view name, AxisList axes);
  /// One axis of an input, whatever its others.
  void axis(std::string_view name, int index, std::string_view axis);

  /// Gives an axis its size. `origin` completes "AXIS is SIZE ...".
  void fix(std::string_view axis, std::int64_t size, std::string origin);
  /// Lets the next tensor give the axis another size.
  void release(std::string_view axis) { sizes_.erase(axis); }
  std::int64_t size(std::string_view axis) const { return sizes_.at(axis).value; }

  /// "rank 2: input 'k' is float32[1, 5], PROBLEM"
  [[noreturn]] void refuse_input(std::string_view name, std::string_view problem) const;

 private:
  template <typename T>
  struct Fixed {
    T value;
    std::string origin;
  };

  std::string origin_in(std::string_view name) const;
  const Fixed<TensorType>& first_type_of(std::string_view name);
  /// Fixes the axis if it is new, and returns what it is fixed to.
  const Fixed<std::int64_t>& bind(std::string_view axis, std::int64_t size, std::string_view name);

  int rank_ = 0;
  const TensorTypes* inputs_ = nullptr;
  /// The keys are literals.
  std::map<std::string_view, Fixed<std::int64_t>> sizes_;
  Named<Fixed<bool>> presence_;
  Named<Fixed<TensorType>> types_;
  std::optional<Fixed<DType>> float_type_;
};

}  // namespace twinrank::entries
