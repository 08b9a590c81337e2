// Choosing an instruction set at run time.
//
// A kernel is declared as `template <Isa> void kernel(...)`. Its source is compiled once per instruction set and
// defines the specialization `kernel<kIsa>`, with all of its helpers in an unnamed namespace.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace lacnf {

enum class Isa { baseline, avx2, avx512, avx512bf16 };

// The names of those that this CPU can run, in the order of the enum.
inline std::vector<std::string> instruction_sets() {
  std::vector<std::string> names{"baseline"};
#if defined(__x86_64__)
  if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))) return names;
  names.push_back("avx2");
  if (!(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl")))
    return names;
  names.push_back("avx512");
  if (__builtin_cpu_supports("avx512bf16")) names.push_back("avx512bf16");
#endif
  return names;
}

inline Isa parse_isa(const std::string& name) {
  static const auto names = instruction_sets();
  for (size_t i = 0; i < names.size(); ++i)
    if (names[i] == name) return Isa(i);
  throw std::invalid_argument("this CPU cannot run the instruction set " + name);
}

// Calls `body.operator()<isa>()`, on `best` if `isa` is better than that.
template <Isa best = Isa::avx512, class Body>
auto dispatch([[maybe_unused]] Isa isa, Body body) {
#if defined(__x86_64__)
  if (isa >= best) return body.template operator()<best>();
  if (isa == Isa::avx512) return body.template operator()<Isa::avx512>();
  if (isa == Isa::avx2) return body.template operator()<Isa::avx2>();
#endif
  return body.template operator()<Isa::baseline>();
}

}  // namespace lacnf
