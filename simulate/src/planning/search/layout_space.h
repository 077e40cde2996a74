#pragma once

#include <map>
#include <set>
#include <vector>

#include "planning/pins.h"
#include "planning/step/units.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {

/// The layouts that a job allows.
class LayoutSpace {
 public:
  /// Throws InputError for pins that cannot be read, or that leave no layout.
  explicit LayoutSpace(const TrainingJob& job);

  /// Adds the layouts on those counts, with cp and pp of any size. Returns the counts that have
  /// one.
  std::vector<int> add_counts(const std::vector<int>& counts);
  bool pins_gpus() const { return pins_.contains("gpus"); }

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

  /// Without `counts`, those up to the job's limit.
  std::vector<Layout> meshes(const std::vector<int>& counts) const;
  /// Keeps those that have a sound variant, and returns the variant that came closest to it.
  std::pair<Flaw, Layout> add_meshes(const std::vector<Layout>& meshes);
  std::vector<Layout> variants_of(const Layout& mesh) const;
  Flaw flaw_of(const Layout& layout) const;

  const TrainingJob& job_;
  std::int64_t sequences_;
  Pins pins_;
  /// Those that have a sound variant, by their GPUs.
  std::map<int, std::set<Layout>> meshes_;
  /// By their count.
  std::map<int, std::vector<UnitCounts>> chunks_;
};

}  // namespace twinrank::simulate
