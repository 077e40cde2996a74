#pragma once

#include <cmath>

namespace twinrank::simulate {

/// std::hypot, for times, whose squares cannot overflow. That one function would make the wheel
/// need glibc 2.35, which RHEL 9 lacks.
inline double in_quadrature(double a, double b) { return std::sqrt((a * a) + (b * b)); }

}  // namespace twinrank::simulate
