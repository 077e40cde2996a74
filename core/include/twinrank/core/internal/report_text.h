#pragma once

// Formatting that the reports of several libraries share.

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/parameters.h"

namespace twinrank::internal {

/// "0.1.0"
std::string_view version();

/// "twinrank 0.1.0", which reports and fixture files record as the program that wrote them.
std::string producer();

/// The value as `--set` takes it, except that a long list is shortened to "1,2,...,9".
std::string setting_text(const ParameterValue& value);

/// "16,384"
std::string with_commas(std::int64_t number);

/// "12.3 ms"
std::string duration_text(std::chrono::duration<double> duration);

/// "45 s", "12 minutes", "3.5 hours", "58.2 days" or "5.7 years"
std::string long_duration_text(std::chrono::duration<double> duration);

/// "8 x H100 on NVLink at 450 GB/s; 400 Gb/s of network per GPU"
std::string links_text(const Cluster& cluster);

/// One indented line for each text, with the label in a column beside the first line.
std::string labelled(std::string_view label, const std::vector<std::string>& texts);

}  // namespace twinrank::internal
