// The two ways in which the compiler fails: the input is at fault, or Ingot is.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace ingot {

/// The model, a file or an option is at fault. The message names the cause and the way out.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An invariant of the compiler is broken.
class Bug : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw Error(fmt::format(message, std::forward<Arguments>(arguments)...));
}

template <class... Arguments>
[[noreturn]] void bug(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw Bug(fmt::format(message, std::forward<Arguments>(arguments)...));
}

inline void expect(bool invariant, const char* what) {
  if (!invariant) throw Bug(std::string("expected that ") + what);
}

}  // namespace ingot
