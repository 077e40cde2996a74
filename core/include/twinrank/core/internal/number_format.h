#pragma once

// Exhaustive visitors over the table of number formats in dtype.h. Code that differs by format
// passes one handler for each:
//
//   visit_float(dtype, [](Float32) { ... }, [](BFloat16) { ... }, [](Float16) { ... });
//
// A format that has no handler does not compile. A generic handler, `[](auto format)`, is only for
// code that is right for every format because it reads all that it needs from the table.

#include <cstddef>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "twinrank/core/dtype.h"
#include "twinrank/core/internal/float8.h"

namespace twinrank::internal {

/// A number format as a type, for overloads and templates.
template <DType kFormat>
struct FormatTag {
  static_assert(static_cast<std::size_t>(kFormat) < kNumberFormats.size(),
                "every DType needs a row in kNumberFormats");
  static constexpr DType kDType = kFormat;
  static constexpr NumberFormat kRow = kNumberFormats.at(static_cast<std::size_t>(kFormat));
  static_assert(kRow.dtype == kFormat, "kNumberFormats must be in the order of DType");
};

using Float32 = FormatTag<DType::float32>;
using BFloat16 = FormatTag<DType::bfloat16>;
using Float16 = FormatTag<DType::float16>;
using Float64 = FormatTag<DType::float64>;
using Int32 = FormatTag<DType::int32>;
using Int64 = FormatTag<DType::int64>;
using Int8 = FormatTag<DType::int8>;
using UInt8 = FormatTag<DType::uint8>;
using Float8E4m3 = FormatTag<DType::float8_e4m3fn>;
using Float8E5m2 = FormatTag<DType::float8_e5m2>;

/// Matches the tags of the FP8 formats.
template <typename Format>
concept Float8Format = is_float8(Format::kDType);

/// The casts and limits of an FP8 format.
constexpr E4m3Codes codes_of(Float8E4m3 /*format*/) { return {}; }
constexpr E5m2Codes codes_of(Float8E5m2 /*format*/) { return {}; }

/// One callable that has all of the handlers as overloads.
template <typename... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};

template <typename... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

/// Calls the handler that takes the FormatTag of `dtype`. Every format needs one.
template <typename... Handlers>
constexpr auto visit_dtype(DType dtype, const Handlers&... handlers) {
  const Overloaded<Handlers...> handle{handlers...};
  // The build makes a missing case an error (-Werror=switch).
  switch (dtype) {
    case DType::float32:
      return handle(Float32{});
    case DType::bfloat16:
      return handle(BFloat16{});
    case DType::float16:
      return handle(Float16{});
    case DType::float64:
      return handle(Float64{});
    case DType::int32:
      return handle(Int32{});
    case DType::int64:
      return handle(Int64{});
    case DType::int8:
      return handle(Int8{});
    case DType::uint8:
      return handle(UInt8{});
    case DType::float8_e4m3fn:
      return handle(Float8E4m3{});
    case DType::float8_e5m2:
      return handle(Float8E5m2{});
  }
  std::abort();
}

/// Like `visit_dtype`, but only the working floats (float32, bfloat16 and float16, the types that
/// operations compute on) need handlers. The caller must have checked
/// `is_working_float`: any other type is a broken invariant, and aborts.
template <typename... Handlers>
constexpr auto visit_float(DType dtype, const Handlers&... handlers) {
  const Overloaded<Handlers...> handle{handlers...};
  using Result = decltype(handle(Float32{}));
  return visit_dtype(dtype, [&]<DType kFormat>(FormatTag<kFormat> format) -> Result {
    if constexpr (is_working_float(kFormat)) {
      return handle(format);
    } else {
      std::abort();
    }
  });
}

/// Like `visit_dtype`, but only int32 and int64 need handlers. The caller must have checked
/// `is_integer`: any other type is a broken invariant, and aborts.
template <typename... Handlers>
constexpr auto visit_integer(DType dtype, const Handlers&... handlers) {
  const Overloaded<Handlers...> handle{handlers...};
  using Result = decltype(handle(Int32{}));
  return visit_dtype(dtype, [&]<DType kFormat>(FormatTag<kFormat> format) -> Result {
    if constexpr (is_integer(kFormat)) {
      return handle(format);
    } else {
      std::abort();
    }
  });
}

/// Calls `handle` with the `codes_of` an FP8 format. The caller must have checked `is_float8`: any
/// other type is a broken invariant, and aborts.
template <typename Handler>
constexpr auto visit_float8(DType dtype, const Handler& handle) {
  using Result = decltype(handle(E4m3Codes{}));
  return visit_dtype(dtype, [&]<DType kFormat>(FormatTag<kFormat> format) -> Result {
    if constexpr (is_float8(kFormat)) {
      return handle(codes_of(format));
    } else {
      std::abort();
    }
  });
}

/// The names of the working floats, in the table's order.
std::vector<std::string> working_float_names();

/// The same names as a phrase for messages: "float32, bfloat16 or float16".
std::string working_float_list();

/// Like `parse_dtype`, but also finds int8 and uint8.
constexpr std::optional<DType> find_dtype(std::string_view name) {
  for (const NumberFormat& format : kNumberFormats) {
    if (format.name == name) return format.dtype;
  }
  return std::nullopt;
}

}  // namespace twinrank::internal
