#pragma once

// Replays a trace whose only communication is shifts, as in ring attention, with no event queue. A
// shift is an exchange in which each member of a group sends to the member a fixed distance ahead.
//
// A flow that has its links to itself takes a time that is known when it starts. Ranks then need
// not be simulated in the order of time: a *round* takes every rank through its next shift and the
// kernels beside it. That gives the times of the event queue, several times faster.

#include "cost/network/flows.h"
#include "cost/replay/clocks.h"
#include "cost/replay/traffic_totals.h"

namespace twinrank::simulate {

/// Whether all communication is shifts, on the stream that groups share.
bool has_only_shifts(const internal::TraceData& trace);

/// Runs `clocks`, which must have no event queue, to the end of a trace that `has_only_shifts`, and
/// adds the messages to `flows`. Returns nullopt as soon as two flows may share a link, or a rank's
/// shift does not match its peer's. Only the event queue can say what happens then.
std::optional<TrafficTotals> run_shift_rounds(const internal::TraceData& trace,
                                              const Topology& topology, Clocks& clocks,
                                              Flows& flows);

}  // namespace twinrank::simulate
