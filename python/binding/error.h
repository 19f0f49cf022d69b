// What the binding throws. Python sees `ingot.Error`, or its subclass `ingot.RangeError`.
#pragma once

#include <fmt/core.h>

#include <stdexcept>

#include "ingot.h"

namespace ingot::python {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct RangeError : Error {
  using Error::Error;
};

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  throw Error(fmt::format(pattern, std::forward<Arguments>(arguments)...));
}

/// Calls a function of the loader whose last parameter is the error.
template <class Function, class... Arguments>
void checked(Function function, Arguments... arguments) {
  ingot_error error;
  const ingot_status status = function(arguments..., &error);
  if (status == INGOT_ERROR_RANGE) throw RangeError(error.message);
  if (status != INGOT_OK) throw Error(error.message);
}

}  // namespace ingot::python
