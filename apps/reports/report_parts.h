#pragma once

// Pieces of output that several commands share.

#include <chrono>
#include <span>
#include <string_view>

#include "reports/report.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/parameters.h"
#include "twinrank/validate/compare.h"

namespace twinrank::apps {

using internal::counted;

Json to_json(const ParameterValue& value);

/// As `--set` takes it, but for the middle of a long list.
std::string setting_text(const ParameterValue& value);

/// "16,384"
std::string with_commas(std::int64_t number);

/// "12.3 ms"
std::string duration_text(std::chrono::duration<double> duration);

/// "8 x H100 on NVLink at 450 GB/s; 400 Gb/s of network a GPU"
std::string links_text(const Cluster& cluster);

/// Says which algorithm ran, on how many ranks, and with which parameters.
Report heading(std::string_view algorithm, int world_size, const Parameters& parameters);

/// "  label        text", a line for each text.
std::string labelled(std::string_view label, const std::vector<std::string>& texts);

/// The text lists the first few, and the JSON, an array, has all.
Report differences_report(std::span<const validate::Difference> differences, std::string_view left,
                          std::string_view right);

}  // namespace twinrank::apps
