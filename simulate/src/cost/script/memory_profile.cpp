// Passes each program's allocations through the caching allocator, in the order of its host.

#include "cost/script/memory_profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>

#include "cost/script/caching_allocator.h"

namespace twinrank::simulate {
namespace {

trace::AllocationUse use_of(const trace::Program& program, std::size_t allocation) {
  return allocation < program.uses.size() ? program.uses[allocation] : trace::AllocationUse{};
}

trace::Index call_site_of(const trace::Program& program, const trace::Allocation& allocation) {
  const bool has_step = allocation.first_step < program.steps.size();
  return has_step ? program.steps[allocation.first_step].call_site : trace::kNone;
}

MemoryProfile levels_of(const trace::Program& program, std::int64_t capacity_bytes,
                        bool expandable_segments) {
  MemoryProfile profile{.rank = program.first_rank, .capacity_bytes = capacity_bytes};
  CachingAllocator allocator(capacity_bytes, expandable_segments);
  std::multimap<trace::Index, CachingAllocator::Address> by_end_step;
  std::size_t next = 0;
  for (trace::Index step = 0; step <= program.steps.size(); ++step) {
    while (!by_end_step.empty() && by_end_step.begin()->first == step) {
      allocator.free(by_end_step.extract(by_end_step.begin()).mapped());
    }
    for (; next < program.allocations.size() && program.allocations[next].first_step == step;
         ++next) {
      const trace::Allocation& made = program.allocations[next];
      by_end_step.emplace(made.end_step,
                          allocator.allocate(made.size_bytes(), use_of(program, next).stream));
      if (allocator.reserved_bytes() > capacity_bytes && !profile.out_of_memory)
        profile.out_of_memory = {call_site_of(program, made), made.size_bytes()};
      profile.peak.reserved_bytes =
          std::max(profile.peak.reserved_bytes, allocator.reserved_bytes());
    }
    profile.peak.allocated_bytes =
        std::max(profile.peak.allocated_bytes, allocator.allocated_bytes());
    profile.by_step.push_back({allocator.allocated_bytes(), allocator.reserved_bytes()});
  }
  return profile;
}

/// "layers.*.mlp" for "layers.12.mlp".
std::string without_numbers(const std::string& module) {
  std::string general;
  for (const auto part : std::views::split(module, '.')) {
    const std::string_view name(part.begin(), part.end());
    general += general.empty() ? "" : ".";
    general += name.find_first_not_of("0123456789") == std::string_view::npos ? "*" : name;
  }
  return general;
}

std::vector<Part> largest_first(const std::map<std::string, double>& amounts) {
  std::vector<Part> parts;
  parts.reserve(amounts.size());
  for (const auto& [name, amount] : amounts) parts.push_back({name, amount});
  std::ranges::stable_sort(parts, std::greater(), &Part::amount);
  return parts;
}

void add_live_tensors(const internal::TraceData& trace, MemoryProfile& profile) {
  const trace::Program& program = trace.program_of(profile.rank);
  const auto fullest =
      std::ranges::max_element(profile.by_step, {}, &MemoryProfile::Level::allocated_bytes);
  const auto step = static_cast<trace::Index>(fullest - profile.by_step.begin());
  std::map<std::string, double> kinds;
  std::map<std::string, double> modules;
  std::map<std::string, double> lines;
  for (std::size_t i = 0; i < program.allocations.size(); ++i) {
    const trace::Allocation& allocation = program.allocations[i];
    if (allocation.first_step > step || allocation.end_step <= step) continue;
    const auto size_bytes = static_cast<double>(allocation.size_bytes());
    const trace::AllocationUse use = use_of(program, i);
    kinds[std::string(trace::kMemoryKindNames.at(static_cast<std::size_t>(use.kind)))] +=
        size_bytes;
    if (use.module != trace::kNone)
      modules[without_numbers(trace.modules[use.module])] += size_bytes;
    if (const trace::Index site = call_site_of(program, allocation); site != trace::kNone) {
      const trace::CallSite& call = trace.call_sites[site];
      lines[fmt::format("{} at {}", call.function, call.place())] += size_bytes;
    }
  }
  profile.by_kind = largest_first(kinds);
  profile.by_module = largest_first(modules);
  profile.by_line = largest_first(lines);
}

/// A rank that does not fit comes first, and then the one that allocates most.
auto fullness_of(const MemoryProfile& profile) {
  return std::tuple(profile.out_of_memory ? profile.peak.reserved_bytes : 0,
                    profile.peak.allocated_bytes);
}

}  // namespace

MemoryProfile profile_memory(const internal::TraceData& trace, const Gpu& gpu) {
  const std::int64_t capacity_bytes = std::max<std::int64_t>(
      static_cast<std::int64_t>(gpu.memory_bytes) - kBytesOutsideAllocator, 0);
  const bool is_expandable = trace.script && trace.script->expandable_segments;
  MemoryProfile fullest;
  for (const trace::Program& program : trace.programs) {
    MemoryProfile profile = levels_of(program, capacity_bytes, is_expandable);
    if (fullest.by_step.empty() || fullness_of(profile) > fullness_of(fullest))
      fullest = std::move(profile);
  }
  add_live_tensors(trace, fullest);
  return fullest;
}

}  // namespace twinrank::simulate
