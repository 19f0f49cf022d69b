#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>
#include <string_view>

#include "ir/error.h"

namespace ingot {

/// One line on a terminal, written over as work goes on, and gone at the end.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { write(""); }

  void show(std::string_view stage, int done = 0, int total = 1) const {
    constexpr int width = 24;
    if (total <= 1) return write(fmt::format("{}...", stage).c_str());
    const std::string bar(static_cast<size_t>(width * done / total), '#');
    write(fmt::format("{} [{:{}}] {}/{}", stage, bar, width, done, total).c_str());
  }

  void write(const char* text) const {
    if (is_terminal_) (void)std::fprintf(stderr, "\r\033[K%s", text);
  }

 private:
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace ingot
