#pragma once

// What the reader and the writer need in order to use HDF5's C interface safely.

#include <hdf5.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "twinrank/core/dtype.h"

namespace twinrank::data::hdf5 {

/// A call into the library failed. The message is the library's own innermost reason.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_failure();

/// Passes on the result of a call that succeeded.
template <typename Result>
Result checked(Result result) {
  if (result < 0) throw_failure();
  return result;
}

/// Owns an identifier of any kind.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Handle& operator=(Handle&&) = delete;
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }
  /// For what is written on closing, and so can fail then.
  void close() { checked(H5Idec_ref(std::exchange(id_, H5I_INVALID_HID))); }

 private:
  hid_t id_;
};

/// Stops the library from printing its error stack, for as long as it lives.
class Quiet {
 public:
  Quiet();
  ~Quiet();
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;

 private:
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

/// Of each open dataset. A chunk that a read uses in part then need not be unpacked again.
constexpr std::int64_t kChunkCacheBytes = std::int64_t{32} << 20;

/// How fixtures are opened and created.
Handle file_access();

/// The type of an element, in memory and in the files that we write.
Handle element_type(DType dtype);

}  // namespace twinrank::data::hdf5
