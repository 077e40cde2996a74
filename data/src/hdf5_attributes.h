#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hdf5_handle.h"
#include "twinrank/core/parameters.h"

namespace twinrank::data::hdf5 {

std::vector<std::string> attribute_names(hid_t object);

/// Nothing if there is none of that name. Throws InputError for a kind that no parameter has.
std::optional<ParameterValue> read_attribute(hid_t object, const std::string& name);

void write_attribute(hid_t object, const std::string& name, const ParameterValue& value);

}  // namespace twinrank::data::hdf5
