// The elementwise kernels against their twins, and the data-movement kernels against values worked
// by hand. A twin is a naive scalar implementation that a kernel must match bit for bit.

#include <cstring>
#include <numeric>

#include "operations/harness.h"
#include "support/twins.h"

namespace twinrank::test {
namespace {

/// An array whose element i has the bit pattern i x stride.
template <typename Bits>
Array bit_patterns(DType dtype, std::int64_t count, Bits stride) {
  return Array::build({dtype, {count}}, [&](std::span<std::byte> bytes) {
    for (std::int64_t i = 0; i < count; ++i) {
      const auto bits = static_cast<Bits>(i * stride);
      std::memcpy(&bytes[i * sizeof bits], &bits, sizeof bits);
    }
  });
}

void expect_converts(const Array& x) {
  for (const DType dtype : kFloatTypes) {
    expect_kernels_give({{"y", twin::convert(x, dtype)}}, {{"x", x}}, [&](const Tensors& in) {
      return Tensors{{"y", convert(in.at("x"), dtype)}};
    });
  }
}

TEST(Convert, EqualsItsTwinOnEvery16BitValue) {
  // The 3 extra elements leave a partial SIMD vector at the end.
  expect_converts(bit_patterns<std::uint16_t>(DType::bfloat16, 65536 + 3, 1));
  expect_converts(bit_patterns<std::uint16_t>(DType::float16, 65536 + 3, 1));
}

TEST(Convert, EqualsItsTwinOnTiesAndBetweenThem) {
  // Bit patterns that are multiples of 2^12 include every value halfway between two 16-bit floats.
  expect_converts(bit_patterns<std::uint32_t>(DType::float32, 1 << 20, 1U << 12));
  // count x stride is about 2^32, so these patterns sample the whole range of float32.
  expect_converts(bit_patterns<std::uint32_t>(DType::float32, 100'003, 42'947));
}

void expect_arithmetic(const Array& a, const Array& b) {
  Arrays wanted = twin::swiglu_backward(b, a, b);
  wanted.insert({{"sum", twin::add(a, b)},
                 {"swiglu", twin::swiglu(a, b)},
                 {"times", twin::multiply(a, 3)},
                 {"over", twin::divide(a, 3)}});
  expect_kernels_give(wanted, {{"a", a}, {"b", b}}, [](const Tensors& in) {
    const SwigluGradients grad = swiglu_backward(in.at("b"), in.at("a"), in.at("b"));
    return Tensors{{"sum", add(in.at("a"), in.at("b"))},
                   {"swiglu", swiglu(in.at("a"), in.at("b"))},
                   {"times", multiply(in.at("a"), 3)},
                   {"over", divide(in.at("a"), 3)},
                   {"gate", grad.gate},
                   {"up", grad.up}};
  });
}

TEST(Elementwise, EqualsItsTwins) {
  for (const DType dtype : kFloatTypes) {
    for (const std::int64_t count : {0, 1, 31, 40'007}) {
      expect_arithmetic(edge_case_array("a", {dtype, {count}}, /*count=*/18),
                        edge_case_array("b", {dtype, {count}}, /*count=*/18));
    }
  }
}

TEST(Elementwise, EqualsItsTwinsOverTheWholeRangeOfExp) {
  // count x stride is about 2^32, so these patterns sample the whole range of float32.
  const Array x = bit_patterns<std::uint32_t>(DType::float32, 200'003, 21'473);
  expect_arithmetic(x, random_array("b", x.type()));
}

/// An int64 array of 0, 1, 2, and so on.
Array counting(const Shape& shape) {
  std::vector<std::int64_t> values(shape.elements());
  std::iota(values.begin(), values.end(), 0);
  return integers(shape, values);
}

TEST(Movement, SlicesJoinsAndGathers) {
  const Arrays wanted{{"row", integers({1, 2}, {4, 5})},
                      {"columns", integers({3, 1}, {1, 3, 5})},
                      {"none", integers({3, 0}, {})},
                      {"joined", integers({3, 3}, {1, 0, 1, 3, 2, 3, 5, 4, 5})},
                      {"gathered", integers({4, 2}, {2, 3, 4, 5, 0, 1, 0, 1})}};
  expect_kernels_give(wanted, {{"x", counting({6})}}, [](const Tensors& in) {
    const Tensor x = reshape(in.at("x"), {3, 2});
    // The arguments of `slice` are the axis, the first index and the length.
    const Tensor columns = slice(x, -1, 1, 1);
    const Tensor none = slice(x, 1, 2, 0);
    return Tensors{
        {"row", slice(slice(x, 0, 1, 2), 0, 1, 1)},
        {"columns", columns},
        {"none", none},
        {"joined", concat({columns, none, x}, 1)},
        {"gathered", gather_segments(x, /*lengths=*/std::array<std::int64_t, 3>{1, 0, 2},
                                     /*order=*/std::array<std::int64_t, 4>{2, 1, 0, 0})}};
  });
}

TEST(Movement, SwapsPadsAndSums) {
  const Arrays wanted{{"wide", integers({3, 2}, {0, 3, 1, 4, 2, 5})},
                      {"tall", integers({2, 3}, {0, 2, 4, 1, 3, 5})},
                      {"padded", integers({2, 4}, {0, 1, 2, 0, 3, 4, 5, 0})},
                      {"sums", integers({3}, {1, 0, 14})}};
  expect_kernels_give(wanted, {{"x", counting({6})}}, [](const Tensors& in) {
    const Tensor wide = reshape(in.at("x"), {2, 3});
    return Tensors{{"wide", swap_leading_axes(wide)},
                   {"tall", swap_leading_axes(reshape(wide, {3, 2}))},
                   {"padded", pad(wide, /*axis=*/1, /*count=*/1)},
                   {"sums", sum_segments(in.at("x"), /*lengths=*/{2, 0, 4})}};
  });
}

// The inner call must copy, because x is still in use. The outer call can add in place.
TEST(Elementwise, AddsToSomeRowsInPlaceOrNot) {
  const Arrays in{{"x", floats({3, 1}, {1, 2, 3}, DType::bfloat16)}, {"row", floats({1, 1}, {10})}};
  expect_kernels_give(
      {{"y", floats({3, 1}, {1, 12, 13}, DType::bfloat16)}}, in, [](const Tensors& t) {
        return Tensors{{"y", add_to_rows(add_to_rows(t.at("x"), 1, t.at("row")), 2, t.at("row"))}};
      });
}

// The intermediate sums are freed, so their memory may be reused, but `first` must stay intact.
TEST(Memory, LargeBlocksAreReusedOnlyOnceFree) {
  const Arrays in{{"x", random_array("x", {DType::float32, {600'000}})}};
  const Arrays wanted{{"first", twin::multiply(in.at("x"), 2)},
                      {"last", twin::multiply(in.at("x"), 64)}};
  expect_kernels_give(wanted, in, [](const Tensors& t) {
    Tensors out{{"first", multiply(t.at("x"), 2)}};
    out["last"] = out["first"];
    for (int i = 0; i < 5; ++i) out["last"] = add(out["last"], out["last"]);
    return out;
  });
}

TEST(Movement, PutsALargeTensorBackTogether) {
  const Array x = counting({5, 300, 77});
  expect_kernels_give({{"x", x}}, {{"x", x}}, [](const Tensors& in) {
    return Tensors{{"x", concat({slice(in.at("x"), 1, 0, 7), slice(in.at("x"), 1, 7, 293)}, 1)}};
  });
}

TEST(Movement, FillsUploadsAndReads) {
  const Arrays out = run(std::vector<Arrays>(1), [](const Rank& rank, const Tensors&) {
                       const std::int64_t size =
                           read(rank.upload(integers({}, {3})), "size").integer_at(0);
                       return Tensors{{"halves", rank.full({DType::float16, {size}}, 1.5)},
                                      {"sevens", rank.full({DType::int64, {2}}, 7)}};
                     }).front();
  EXPECT_TRUE(same_bits(out, {{"halves", floats({3}, {1.5, 1.5, 1.5}, DType::float16)},
                              {"sevens", integers({2}, {7, 7})}}));
}

}  // namespace
}  // namespace twinrank::test
