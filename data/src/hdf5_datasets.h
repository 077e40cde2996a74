#pragma once

#include <string>

#include "hdf5_handle.h"
#include "twinrank/core/array.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::data::hdf5 {

/// Throws InputError, worded to follow the dataset's name, for one that is not a tensor.
Array read_dataset(hid_t dataset, internal::Arena& arena);

void write_dataset(hid_t group, const std::string& name, const Array& array, hid_t creation);

}  // namespace twinrank::data::hdf5
