#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "engine/call.h"

namespace twinrank::moe {

/// Every rank's token counts, on the host. An estimate may supply only the first ranks' rows, which
/// then repeat, so that the table need not grow with the square of the group.
class CountTable {
 public:
  CountTable() = default;
  /// Like `read(gathered, name)`, for an int64 tensor of [ranks, columns].
  CountTable(const Tensor& gathered, std::string name, Site site = Site::current()) {
    internal::Call call("read", gathered, site);
    const auto result = std::make_shared<Array>();
    call.submit(
        op::Read{std::move(name), call.use(gathered), result, /*accepts_repeating_rows=*/true});
    call.wait_for_compute();
    rows_ = *result;
  }

  /// The counts of the rank with this index in the group.
  const std::int64_t* row(int rank) const {
    const Shape& shape = rows_.shape();
    return reinterpret_cast<const std::int64_t*>(rows_.storage().get()) +
           (rank % static_cast<int>(shape[0]) * shape[1]);
  }

 private:
  Array rows_;
};

}  // namespace twinrank::moe
