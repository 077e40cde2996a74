#include "twinrank/core/internal/cluster_extension.h"

namespace twinrank {

ClusterExtension::ClusterExtension() : data_(std::make_unique<internal::ClusterExtensionData>()) {}

ClusterExtension::ClusterExtension(const ClusterExtension& other)
    : data_(std::make_unique<internal::ClusterExtensionData>(*other)) {}

// The data stays where it is, like a plain field, so pointers into the cluster stay valid.
ClusterExtension& ClusterExtension::operator=(const ClusterExtension& other) {
  if (this != &other) *data_ = *other;
  return *this;
}

ClusterExtension::~ClusterExtension() = default;

}  // namespace twinrank
