// Adds up the shares of a gradient over each group of ranks, both as stored and as expected.

#include "catalogue/shares.h"

#include "catalogue/references/references.h"

namespace twinrank::validate {
namespace {

Array sum_of_stored(std::span<const Array> shares) {
  std::vector<float> sums(shares.front().shape().elements());
  for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
    double sum = 0;
    for (const Array& share : shares) sum += share.number_at(i);
    sums[i] = static_cast<float>(sum);
  }
  return Array::from_floats(shares.front().type(), sums);
}

Expected sum_of_expected(std::span<const Expected> shares, std::span<const Array> stored) {
  Expected sums = references::zeros(shares.front().type);
  sums.may_be_nan.resize(sums.values.size());
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    // Each share was rounded as it was stored, at whatever size the code's own division gave it.
    const Roundoff roundoff = Roundoff::of(stored[rank].dtype());
    for (std::int64_t i = 0; i < std::ssize(sums.values); ++i) {
      const Noisy rounding{0, roundoff.variance_at(stored[rank].number_at(i))};
      references::set_element(
          sums, i,
          references::element_of(sums, i) + references::element_of(shares[rank], i) + rounding);
      if (!shares[rank].may_be_nan.empty() && shares[rank].may_be_nan[i]) sums.may_be_nan[i] = true;
    }
  }
  return sums;
}

}  // namespace

SummedShares sum_shares(std::span<const Array> stored, std::span<const Expected> expected,
                        std::size_t group_size) {
  SummedShares sums;
  for (std::size_t first = 0; first < stored.size(); first += group_size) {
    const std::span<const Array> shares = stored.subspan(first, group_size);
    // A group without the weight has no gradient.
    const bool is_absent = !expected[first].may_round;
    sums.stored.insert(sums.stored.end(), group_size,
                       is_absent ? shares.front() : sum_of_stored(shares));
    sums.expected.insert(
        sums.expected.end(), group_size,
        is_absent ? expected[first] : sum_of_expected(expected.subspan(first, group_size), shares));
  }
  return sums;
}

}  // namespace twinrank::validate
