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

/// The source file and line of a call in an algorithm. Every operation takes a Site as a
/// defaulted last argument, so that errors and predictions can point to the user's own code.
class Site {
 public:
  constexpr Site() = default;
  /// `file_name` is not copied, so the string must outlive the Site.
  constexpr Site(const char* file_name, std::uint32_t line) : file_name_(file_name), line_(line) {}

  /// The caller's location. std::source_location is not used because it cannot be constructed for a
  /// line of Python.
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

/// A handle to an immutable tensor on one rank. Its dtype and shape are known at once, while its
/// values may still be waiting on a queued operation. The tensor counts towards the rank's memory
/// until the last handle to it, or to a view of it, is destroyed.
class Tensor {
 public:
  /// An empty handle, which converts to false. Pass one to leave out an optional operand.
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

/// The tensor called `name`, or an empty handle if there is none.
Tensor find_tensor(const Tensors& tensors, std::string_view name);

}  // namespace twinrank
