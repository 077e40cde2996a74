// The macros and helpers of each release's program.cpp, a generated program that uses every public
// C++ name of that release. A changed name or type fails to compile, a missing definition fails to
// link, and a changed value or order fails at run time.
#pragma once

#include <cstdio>
#include <memory>
#include <type_traits>
#include <utility>

namespace release {

inline int failures = 0;

inline void expect(bool holds, const char* claim, int line) {
  if (holds) return;
  std::fprintf(stderr, "program.cpp:%d: no longer true: %s\n", line, claim);
  ++failures;
}

/// Selects the overload with exactly this signature, and makes the linker find its definition.
template <typename Signature>
void function(Signature* /*address*/) {}
template <typename Class, typename Signature>
void method(Signature Class::* /*address*/) {}

/// Stands for an argument in a call that is compiled and linked, but never made.
template <typename T>
T argument() {
  __builtin_trap();
}
/// Being volatile, this keeps the compiler from removing the calls that CALLABLE guards.
inline volatile bool never = false;

}  // namespace release

#define EXPECT(...) release::expect(__VA_ARGS__, #__VA_ARGS__, __LINE__)
#define SAME_TYPE(...) static_assert(std::is_same_v<__VA_ARGS__>)
#define CALLABLE(...) \
  if (release::never) static_cast<void>(__VA_ARGS__)

/// Destructures a value-initialized aggregate, which fails if it has gained or lost a field.
#define AGGREGATE(Type, ...)                \
  static_assert(std::is_aggregate_v<Type>); \
  Type whole{};                             \
  auto& [__VA_ARGS__] = whole

/// After AGGREGATE: the field has this type, and is still at the position that was bound to its
/// name.
#define FIELD(name, ...)                        \
  SAME_TYPE(decltype(whole.name), __VA_ARGS__); \
  EXPECT(static_cast<const void*>(std::addressof(name)) == std::addressof(whole.name))
/// After AGGREGATE: the field still has this default value.
#define DEFAULT(name, ...) EXPECT(whole.name == decltype(whole.name){__VA_ARGS__})
