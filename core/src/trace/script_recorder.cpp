// Keeps the tables that a script's ranks share while they record, and makes the finished trace.

#include "twinrank/core/internal/trace/script_recorder.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "trace/interner.h"
#include "trace/program_sharing.h"

namespace twinrank::trace {
namespace {

/// Copies a table's entries in the order in which they are first used. Ranks record in turns, so
/// the order in which entries were made depends on the schedule, and the trace must not.
template <typename T>
class Renumbering {
 public:
  Renumbering(const std::vector<T>& from, std::vector<T>& to)
      : from_(&from), to_(&to), new_indices_(from.size(), kNone) {}

  void update(Index& index) {
    Index& known = new_indices_[index];
    if (known == kNone) {
      known = to_->size();
      to_->push_back((*from_)[index]);
    }
    index = known;
  }

 private:
  const std::vector<T>* from_;
  std::vector<T>* to_;
  std::vector<Index> new_indices_;
};

}  // namespace

struct ScriptRecorder::Tables {
  internal::TraceData data;
  Interner<TensorType> types{data.types};
  Interner<Kernel> kernels{data.kernels};
  std::map<std::tuple<std::string, std::string, std::uint32_t>, Index> call_sites;
  std::map<std::string, Index> modules;
};

ScriptRecorder::ScriptRecorder(int world_size)
    : world_size_(world_size), tables_(std::make_unique<Tables>()) {}

ScriptRecorder::~ScriptRecorder() = default;

Index ScriptRecorder::call_site(CallSite site) {
  std::vector<CallSite>& sites = tables_->data.call_sites;
  site.file.erase(0, site.file.find_last_of('/') + 1);
  const auto [entry, is_new] =
      tables_->call_sites.try_emplace({site.function, site.file, site.line}, sites.size());
  if (is_new) sites.push_back(std::move(site));
  return entry->second;
}

Index ScriptRecorder::kernel(Kernel kernel) { return tables_->kernels.index_of(std::move(kernel)); }

Index ScriptRecorder::type(const TensorType& type) { return tables_->types.index_of(type); }

Index ScriptRecorder::module(std::string name) {
  std::vector<std::string>& names = tables_->data.modules;
  const auto [entry, is_new] = tables_->modules.try_emplace(name, names.size());
  if (is_new) names.push_back(std::move(name));
  return entry->second;
}

ProgramBuilder ScriptRecorder::builder(int rank) {
  Program& program = ranks_[rank].program;
  program.first_rank = rank;
  return ProgramBuilder(program);
}

Index ScriptRecorder::add_group(int rank, std::string name, std::string shared_name,
                                const std::vector<int>& members, int stream) {
  const auto index = static_cast<int>(std::ranges::find(members, rank) - members.begin());
  ranks_[rank].shared_names.push_back(std::move(shared_name));
  return builder(rank).add_group({std::move(name), internal::Members(members), /*own_stream=*/true},
                                 index, stream);
}

const internal::TraceData& ScriptRecorder::tables() const { return tables_->data; }

std::shared_ptr<internal::TraceData> ScriptRecorder::finish_unshared() {
  SharedPrograms own;
  for (int rank = 0; rank < world_size_; ++rank) {
    own.programs.push_back(std::move(ranks_.at(rank).program));
    own.program_of_rank.push_back(rank);
  }
  return trace_with(std::move(own.programs), std::move(own.program_of_rank));
}

std::shared_ptr<internal::TraceData> ScriptRecorder::finish(std::vector<int> representatives) {
  SharedPrograms shared = share_programs(std::exchange(ranks_, {}), std::move(representatives));
  return trace_with(std::move(shared.programs), std::move(shared.program_of_rank));
}

std::shared_ptr<internal::TraceData> ScriptRecorder::trace_with(
    std::vector<Program> programs, std::vector<int> program_of_rank) const {
  auto trace = std::make_shared<internal::TraceData>();
  const internal::TraceData& all = tables_->data;
  Renumbering call_sites(all.call_sites, trace->call_sites);
  Renumbering kernels(all.kernels, trace->kernels);
  Renumbering types(all.types, trace->types);
  Renumbering modules(all.modules, trace->modules);
  for (Program& program : programs) {
    for (Step& step : program.steps) {
      call_sites.update(step.call_site);
      if (step.kind == Step::Kind::kernel) kernels.update(step.detail);
    }
    for (Collective& collective : program.collectives) types.update(collective.type);
    for (Message& message : program.messages) types.update(message.type);
    for (AllocationUse& use : program.uses) {
      if (use.module != kNone) modules.update(use.module);
    }
  }
  trace->programs = std::move(programs);
  trace->program_of_rank = std::move(program_of_rank);
  return trace;
}

}  // namespace twinrank::trace
