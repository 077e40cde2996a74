#pragma once

#include <memory>

#include "twinrank/core/internal/hosted.h"

namespace twinrank::simulate {

/// A world of hosted ranks, which run a program in another language, such as a
/// PyTorch script. They compute their own values, and their communication runs on the CPU. The
/// Python bindings use this class.
class HostedRun {
 public:
  HostedRun(int world_size, bool is_traced);
  ~HostedRun();
  HostedRun(const HostedRun&) = delete;
  HostedRun& operator=(const HostedRun&) = delete;

  internal::HostedWorld& world() { return world_; }

 private:
  class CommunicationOnly;

  std::unique_ptr<CommunicationOnly> executor_;
  internal::HostedWorld world_;
};

}  // namespace twinrank::simulate
