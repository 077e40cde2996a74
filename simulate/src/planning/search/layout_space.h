#pragma once

// The layouts that a job allows. There can be many millions, so they are kept as products of short
// lists, which the search expands only where it must.

#include <map>
#include <set>
#include <vector>

#include "planning/search/pins.h"
#include "planning/step/priced_model.h"

namespace twinrank::simulate {

/// The layouts with one tp, cp, pp, dp, micro-batch and dp_replicate. Each combines an entry of
/// each list, and the search then chooses its recomputation.
struct LayoutFamily {
  std::int64_t size() const;
  Layout layout(std::size_t split, std::size_t schedule, std::size_t sharding) const;

  /// These differ in how a layer is split: ep, the dispatcher, the kind of context parallelism...
  std::vector<Layout> splits;
  /// These differ in `schedule` and `interleave`.
  std::vector<Layout> schedules;
  /// These differ in `sharding` and `dp_overlap`.
  std::vector<Layout> shardings;
};

class LayoutSpace {
 public:
  /// Throws InputError for pins that cannot be read, or that leave no layout.
  explicit LayoutSpace(const TrainingWork& work);

  /// Adds the layouts on those counts, with cp and pp of any size. Returns the counts that have
  /// one.
  std::vector<int> add_counts(const std::vector<int>& counts);
  const Pins& pins() const { return pins_; }

  /// Ascending.
  std::vector<int> gpu_counts() const;
  std::vector<LayoutFamily> families_on(int gpus, const Cluster& cluster) const;

 private:
  /// Without `counts`, those up to the job's limit. A mesh has only tp, cp, pp and dp.
  std::vector<Layout> meshes(const std::vector<int>& counts) const;
  void add_meshes(const std::vector<Layout>& meshes);
  /// With the layouts that cannot run.
  std::vector<LayoutFamily> all_families_of(const Layout& mesh) const;
  std::vector<LayoutFamily> families_of(const Layout& mesh) const;
  std::vector<Layout> splits_of(const Layout& mesh) const;
  std::vector<Layout> schedules_of(const Layout& mesh) const;
  std::vector<int> shardings_for(const Layout& mesh) const;
  std::vector<int> replica_counts_of(const Layout& mesh) const;
  std::vector<Layout> shardings_of(const Layout& mesh) const;
  [[noreturn]] void refuse_closest(const std::vector<Layout>& meshes) const;

  const TrainingWork& work_;
  Pins pins_;
  /// Those that have a layout that can run, by their GPUs.
  std::map<int, std::set<Layout>> meshes_;
};

}  // namespace twinrank::simulate
