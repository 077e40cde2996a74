#pragma once

#include <span>
#include <string>

#include "hdf5_handle.h"
#include "twinrank/core/array.h"

namespace twinrank::data::hdf5 {

class Dataset {
 public:
  /// Throws InputError, worded to follow the object's name, for one that is not a tensor.
  explicit Dataset(Handle object);

  const TensorType& type() const { return type_; }
  std::int64_t best_read_bytes() const;
  /// Row-major elements, from that one on.
  void read(std::int64_t first_element, std::span<std::byte> bytes) const;

 private:
  std::int64_t read_box(std::int64_t first, std::int64_t most_elements, std::byte* to) const;

  Handle handle_;
  TensorType type_;
  bool is_one_block_ = false;
};

void write_dataset(hid_t group, const std::string& name, const Array& array, hid_t creation);

}  // namespace twinrank::data::hdf5
