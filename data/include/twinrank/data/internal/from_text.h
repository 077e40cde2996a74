#pragma once

// Clusters and models from the text of their files, for the Python package's dicts. `name` stands
// for the file in messages. Both throw InputError.

#include <string>

#include "twinrank/core/cluster.h"
#include "twinrank/core/model.h"

namespace twinrank::data {

Cluster cluster_from_text(const std::string& text, const std::string& name);
Model model_from_text(const std::string& text, const std::string& name);

}  // namespace twinrank::data
