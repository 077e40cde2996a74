#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "twinrank/core/array.h"
#include "twinrank/core/shape.h"

namespace twinrank {

namespace internal {
class Call;
struct Value;
}  // namespace internal

/// Where a description made a call. Every operation takes one as its last, defaulted, argument,
/// so that a fault is reported at the user's own line.
class Site {
 public:
  constexpr Site() = default;
  /// The name is not copied.
  constexpr Site(const char* file_name, std::uint32_t line) : file_name_(file_name), line_(line) {}

  /// As std::source_location has it, which cannot name a line of another language.
  static constexpr Site current(const char* file_name = __builtin_FILE(),
                                std::uint32_t line = __builtin_LINE()) {
    return {file_name, line};
  }

  constexpr const char* file_name() const { return file_name_; }
  constexpr std::uint32_t line() const { return line_; }

 private:
  const char* file_name_ = "";
  std::uint32_t line_ = 0;
};

/// An immutable value on one rank, which a queued operation may not have produced yet.
/// Its memory counts against the rank until the last handle to it, or to a view of it, is gone.
class Tensor {
 public:
  /// No tensor: how an optional operand is left out.
  Tensor() = default;
  Tensor(const Tensor& other);
  Tensor(Tensor&& other) noexcept = default;
  Tensor& operator=(Tensor other) noexcept;
  ~Tensor();

  explicit operator bool() const { return value_ != nullptr; }
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  std::int64_t dim(int axis) const { return shape()[axis]; }

 private:
  friend class internal::Call;

  explicit Tensor(std::shared_ptr<internal::Value> value);

  std::shared_ptr<internal::Value> value_;
};

using Tensors = Named<Tensor>;

/// The tensor of that name, or no tensor.
Tensor find_tensor(const Tensors& tensors, std::string_view name);

}  // namespace twinrank
