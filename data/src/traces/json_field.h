#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "twinrank/core/internal/trace/kernel.h"

namespace twinrank::data {

/// A value in a record of a trace file, with the name that errors call it by. Each getter throws
/// InputError if the value is missing, of another kind, or out of range.
class JsonField {
 public:
  JsonField(const nlohmann::json& value, std::string_view name) : value_(&value), name_(name) {}

  bool has(std::string_view key) const { return value_->contains(key); }
  /// A member of an object.
  JsonField operator[](std::string_view key) const;
  /// Each key of an object, with its value.
  std::vector<std::pair<std::string, JsonField>> members() const;
  /// The items of an array, of which there must be `count` if that is given.
  std::vector<JsonField> items(std::optional<std::size_t> count = std::nullopt) const;

  /// `least` and `most` are inclusive.
  std::int64_t integer(std::int64_t least, std::int64_t most) const;
  /// A size or a count of elements: from 0 to the most that a tensor can have.
  std::int64_t count() const { return integer(0, Shape::kMaxElements); }
  /// An integer from 0 to `size` - 1, such as the number of one of `size` earlier records.
  std::uint32_t index(std::size_t size) const;
  /// A finite number of 0 or more.
  double non_negative_number() const;
  bool flag() const;
  const std::string& text() const;
  DType dtype() const;
  Shape shape() const;
  TensorType tensor_type() const { return {(*this)["dtype"].dtype(), (*this)["shape"].shape()}; }
  trace::Kernel kernel() const;

  const nlohmann::json& json() const { return *value_; }
  /// Throws InputError. The message is "'NAME' is VALUE, but must be EXPECTED".
  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  const nlohmann::json* value_;
  std::string_view name_;
};

}  // namespace twinrank::data
