// Reads CSV files of timings, and passes any other file to the parser of nccl-tests' logs.

#include "twinrank/data/timings.h"

#include "files/csv_table.h"
#include "timings/nccl_tests_json.h"
#include "timings/nccl_tests_log.h"
#include "timings/timing_rows.h"
#include "twinrank/data/text_file.h"

namespace twinrank::data {

TimingFile read_timings(const std::filesystem::path& path, const LogFacts& facts) {
  const std::string text = read_text(path);
  if (is_nccl_tests_json(text)) return parse_nccl_tests_log(text, path, facts);
  const std::optional<CsvTable> table = CsvTable::find(text, path, is_timings_header);
  if (!table) return parse_nccl_tests_log(text, path, facts);
  TimingFile file = timings_in(*table);
  if (file.timings.empty())
    file.notes.push_back(path.string() + ": the file has a header but no rows");
  return file;
}

}  // namespace twinrank::data
