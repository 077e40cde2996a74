#pragma once

// Reports on validations and comparisons, as the command prints and writes them. docs/command.md
// lists the JSON keys.

#include <memory>
#include <string>
#include <vector>

#include "twinrank/validate/assess.h"
#include "twinrank/validate/compare_files.h"

namespace twinrank::validate {

namespace report {
struct Validation;
}

/// The assessments of one or more fixtures.
class ValidationReport {
 public:
  ValidationReport() = default;
  /// Starts with one assessment, as `add` takes it.
  ValidationReport(std::string name, const data::Fixture& fixture, Assessment assessment);

  /// `name` is what the report calls the fixture, such as its path. The report keeps only the
  /// fixture's algorithm and world size, and none of the tensors.
  void add(std::string name, const data::Fixture& fixture, Assessment assessment);
  /// Adds tensors that `judge` assessed with measured variances, in the order of computing.
  /// `subject` says what computed them, and `notes` lead the report.
  void add_measured(std::string name, std::string subject, int world_size,
                    std::vector<OutputAssessment> tensors, std::vector<std::string> notes);

  /// The worst verdict of any output.
  Verdict verdict() const;

  std::string text() const;
  std::string json() const;
  /// A self-contained page, which maps each output's error by rank and position.
  std::string html() const;
  /// JUnit XML, with a test suite for each fixture and a test case for each output.
  std::string junit() const;

 private:
  std::vector<std::shared_ptr<const report::Validation>> validations_;
};

/// The result of `compare_files`. `left` and `right` are what the report calls the two files. The
/// text lists the first few tensors that differ, and the JSON lists them all.
std::string comparison_text(const FileComparison& comparison, const std::string& left,
                            const std::string& right);
std::string comparison_json(const FileComparison& comparison, const std::string& left,
                            const std::string& right);

}  // namespace twinrank::validate
