#pragma once

#include <map>
#include <vector>

#include "planning/step/units.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {

/// The layouts that a job allows.
class LayoutSpace {
 public:
  /// Throws InputError for pins that cannot be read, or that leave no layout.
  explicit LayoutSpace(const TrainingJob& job);

  /// Ascending.
  std::vector<int> gpu_counts() const;
  std::vector<Layout> layouts_on(int gpus) const;

  std::vector<std::int64_t> layers_of(const Layout& layout) const;
  std::span<const UnitCounts> chunks_of(const Layout& layout) const {
    return chunks_.at(layout.pp * layout.interleave);
  }

 private:
  /// Why a layout cannot run, and how many checks it passed before.
  struct Flaw {
    int passed = 0;
    const char* remedy = nullptr;
  };

  void read_pins();
  std::vector<int> pinned_or(const char* key, std::vector<int> usual) const;
  std::vector<Layout> meshes() const;
  std::vector<Layout> variants_of(const Layout& mesh) const;
  Flaw flaw_of(const Layout& layout) const;

  const TrainingJob& job_;
  std::int64_t sequences_;
  Named<std::vector<int>> pins_;
  std::vector<std::int64_t> pinned_layers_;
  /// Those that have a sound variant, by their GPUs.
  std::map<int, std::vector<Layout>> meshes_;
  /// By their count.
  std::map<int, std::vector<UnitCounts>> chunks_;
};

}  // namespace twinrank::simulate
