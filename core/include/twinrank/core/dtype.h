#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace twinrank {

/// The type of a tensor's elements. float64 holds reference results: it can be stored and sent, but
/// no operation computes with it. int8 and uint8 carry PyTorch's messages: they can be sent, but no
/// fixture (a file of inputs and expected outputs) holds them. The FP8 types can be stored and
/// sent, and only the operations of float8.h compute with them.
enum class DType : std::uint8_t {
  float32,
  bfloat16,
  float16,
  float64,
  int32,
  int64,
  int8,
  uint8,
  float8_e4m3fn,
  float8_e5m2
};

namespace internal {

/// What twinrank does with a number format.
enum class NumberUse : std::uint8_t {
  /// Operations load and store this format, and compute in float32 in between.
  working_float,
  /// The format holds the operands of a scaled GEMM, whose scales are tensors of their own.
  scaled_float,
  /// The format holds reference results, which no operation computes with.
  reference_float,
  /// The format holds indices, counts and lengths.
  integer,
  /// The format is only sent between ranks, and no fixture holds it.
  message_byte
};

/// One row of the table of number formats.
struct NumberFormat {
  DType dtype;
  /// The name as PyTorch and NumPy spell it.
  std::string_view name;
  NumberUse use;
  std::int64_t size_bytes;
  /// Both counts are 0 for integers. `mantissa_bits` leaves out the implicit leading bit.
  int exponent_bits = 0;
  int mantissa_bits = 0;
};

/// The one table of number formats, in the order of DType. Code that differs by format goes through
/// the visitors in internal/number_format.h, so a new row does not compile until it is handled.
inline constexpr auto kNumberFormats = std::to_array<NumberFormat>({
    {DType::float32, "float32", NumberUse::working_float, 4, 8, 23},
    {DType::bfloat16, "bfloat16", NumberUse::working_float, 2, 8, 7},
    {DType::float16, "float16", NumberUse::working_float, 2, 5, 10},
    {DType::float64, "float64", NumberUse::reference_float, 8, 11, 52},
    {DType::int32, "int32", NumberUse::integer, 4},
    {DType::int64, "int64", NumberUse::integer, 8},
    {DType::int8, "int8", NumberUse::message_byte, 1},
    {DType::uint8, "uint8", NumberUse::message_byte, 1},
    {DType::float8_e4m3fn, "float8_e4m3fn", NumberUse::scaled_float, 1, 4, 3},
    {DType::float8_e5m2, "float8_e5m2", NumberUse::scaled_float, 1, 5, 2},
});

constexpr const NumberFormat& format_of(DType dtype) {
  return kNumberFormats[static_cast<std::size_t>(dtype)];
}

}  // namespace internal

constexpr std::int64_t element_bytes(DType dtype) { return internal::format_of(dtype).size_bytes; }

/// Whether this is a "working float": a type that operations load and store, computing in float32
/// in between. These are float32, bfloat16 and float16.
constexpr bool is_working_float(DType dtype) {
  return internal::format_of(dtype).use == internal::NumberUse::working_float;
}

constexpr bool is_float8(DType dtype) {
  return internal::format_of(dtype).use == internal::NumberUse::scaled_float;
}

/// Whether the type is int32 or int64, the types of indices and counts.
constexpr bool is_integer(DType dtype) {
  return internal::format_of(dtype).use == internal::NumberUse::integer;
}

std::string_view to_string(DType dtype);

/// The inverse of `to_string`, for the types that a fixture can hold. Otherwise returns nullopt.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace twinrank
