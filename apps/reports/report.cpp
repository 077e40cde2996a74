#include "reports/report.h"

namespace twinrank::apps {

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string producer() { return "twinrank " TWINRANK_VERSION; }

}  // namespace twinrank::apps
