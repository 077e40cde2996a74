// Checks the types and shapes of an algorithm's inputs across ranks. The first input to show a size
// or a dtype sets what is expected, and an error message names that input as the value's origin.

#include "input_check.h"

#include <fmt/ranges.h>

#include <utility>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank::entries {

using internal::refuse;

void InputCheck::begin_rank(int rank, const TensorTypes& inputs) {
  rank_ = rank;
  inputs_ = &inputs;
}

const TensorType& InputCheck::type_of(std::string_view name) const {
  const auto found = inputs_->find(name);
  if (found == inputs_->end()) {
    refuse("rank {0}: input '{1}' is missing; add the dataset /ranks/{0}/inputs/{1}", rank_, name);
  }
  return found->second;
}

bool InputCheck::all_have(std::string_view name) {
  auto first = presence_.find(name);
  if (first == presence_.end()) {
    first = presence_.emplace(name, Expected<bool>{has(name), fmt::format("rank {}", rank_)}).first;
  }
  if (first->second.value != has(name)) {
    refuse(
        "rank {}: input '{}' is {}, but {} {}, so the ranks disagree; give it on all of a group's "
        "ranks or on none",
        rank_, name, has(name) ? "given" : "missing", first->second.origin,
        has(name) ? "lacks it" : "has it");
  }
  return has(name);
}

void InputCheck::floats(std::string_view name, Axes axes) {
  shared_float_type(name);
  shape(name, axes);
}

void InputCheck::floats_or_float32(std::string_view name, AxisList axes) {
  if (type_of(name).dtype != DType::float32) shared_float_type(name);
  shape(name, axes);
}

void InputCheck::shared_float_type(std::string_view name) {
  const DType given = type_of(name).dtype;
  if (!float_type_) {
    if (!is_working_float(given)) {
      refuse_input(name, fmt::format("but must be {}; convert it", internal::working_float_list()));
    }
    float_type_ = {given, origin_in(name)};
  }
  if (given != float_type_->value) {
    refuse_input(name, fmt::format("but must be {}, as {}; convert one of them", float_type_->value,
                                   float_type_->origin));
  }
}

void InputCheck::dtype(std::string_view name, DType dtype) const {
  if (type_of(name).dtype != dtype) {
    refuse_input(name, fmt::format("but must be {}; convert it", dtype));
  }
}

void InputCheck::shape(std::string_view name, Axes axes) {
  const Shape& given = type_of(name).shape;
  if (given.axes() != std::ssize(axes)) {
    refuse_input(name,
                 fmt::format("but must have the axes [{}]; reshape it", fmt::join(axes, ", ")));
  }
  for (int index = 0; index < given.axes(); ++index) {
    const Expected<std::int64_t>& size = bind(axes[index], given[index], name);
    if (size.value != given[index]) {
      refuse_input(name, fmt::format("but must be [{}], and {} is {} {}; make the sizes agree",
                                     fmt::join(axes, ", "), axes[index], size.value, size.origin));
    }
  }
}

void InputCheck::same_dtype(std::string_view name) {
  const Expected<TensorType>& first = first_type_of(name);
  if (first.value.dtype != type_of(name).dtype) {
    refuse_input(name, fmt::format("but must be {}, as {}; convert one of them", first.value.dtype,
                                   first.origin));
  }
}

void InputCheck::same_type(std::string_view name) {
  same_dtype(name);
  const Expected<TensorType>& first = first_type_of(name);
  if (first.value != type_of(name)) {
    refuse_input(name, fmt::format("but must be {}, as {}; pad the shards to one size", first.value,
                                   first.origin));
  }
}

const InputCheck::Expected<TensorType>& InputCheck::first_type_of(std::string_view name) {
  if (!types_.contains(name)) {
    types_.emplace(name, Expected<TensorType>{type_of(name), origin_in(name)});
  }
  return types_.find(name)->second;
}

void InputCheck::integers(std::string_view name, AxisList axes) {
  if (!is_integer(type_of(name).dtype)) {
    refuse_input(name, "but must be int32 or int64; convert it");
  }
  shape(name, axes);
}

void InputCheck::axis(std::string_view name, int index, std::string_view axis) {
  const Shape& given = type_of(name).shape;
  if (!given.has_axis(index)) {
    refuse_input(name, fmt::format("but must have an axis {}, for {}; reshape it", index, axis));
  }
  const Expected<std::int64_t>& size = bind(axis, given[index], name);
  if (size.value != given[index]) {
    refuse_input(name, fmt::format("but its axis {} is {}, which is {} {}; make the sizes agree",
                                   index, axis, size.value, size.origin));
  }
}

void InputCheck::set_size(std::string_view axis, std::int64_t size, std::string origin) {
  sizes_.insert_or_assign(axis, Expected<std::int64_t>{size, std::move(origin)});
}

void InputCheck::refuse_input(std::string_view name, std::string_view problem) const {
  refuse("rank {}: input '{}' is {}, {}", rank_, name, type_of(name), problem);
}

std::string InputCheck::origin_in(std::string_view name) const {
  return fmt::format("in rank {}'s '{}'", rank_, name);
}

const InputCheck::Expected<std::int64_t>& InputCheck::bind(std::string_view axis, std::int64_t size,
                                                           std::string_view name) {
  if (!sizes_.contains(axis)) set_size(axis, size, origin_in(name));
  return sizes_.at(axis);
}

}  // namespace twinrank::entries
