#pragma once

// The three GEMMs of a weight, and the casts that feed them in FP8 and FP4.

#include "planning/layers/recorder.h"

namespace twinrank::simulate {

/// The size of an element of a GEMM's operand, with its share of the scales.
double operand_bytes(Recipe precision);

/// Some rows that are multiplied by each of `count` weights.
struct RowGroup {
  std::int64_t rows = 0;
  std::int64_t count = 1;
};

/// One rank's part of a linear layer, or of one matrix of each of its experts.
struct WeightGemms {
  std::int64_t rows() const;
  std::int64_t parameters() const;
  trace::Gemm gemm(Pass pass, const Framework& framework) const;

  std::vector<RowGroup> groups;
  std::int64_t inputs = 0, outputs = 0;
  Recipe precision = Recipe::bf16;
  bool is_grouped = false;
};

/// Casts a 16-bit tensor to `precision`, both as it is and transposed. bf16 needs no cast.
void record_cast(Recorder& recorder, Pass pass, Recipe precision, double elements);

/// What a micro-batch does for a weight beside its GEMMs: casts it if the framework caches no
/// low-precision copy, and adds up its gradient if the GEMM does not.
void record_weight_upkeep(Recorder& recorder, const WeightGemms& gemms, bool is_trained);

/// Adds the weight to `weights`, and its GEMMs to the model's FLOPs. `useful_rows` leaves out rows
/// that other ranks compute too.
void count_weight(Recorder& recorder, const WeightGemms& gemms, bool is_trained, double useful_rows,
                  Weights& weights);

}  // namespace twinrank::simulate
