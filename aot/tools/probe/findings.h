// What a probe is asked, what it finds, and the forms in which that is written.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::probe {

struct Request {
  std::vector<std::string> only;  // names of experiments; all of them if empty
  int64_t memory_bytes = 256 << 20;
  std::function<void(std::string_view experiment)> announce = [](std::string_view) {};

  /// Whether to run an experiment, which is then announced.
  bool begins(std::string_view experiment) const;
};

struct Curve {
  struct Mark {
    std::string key;
    int64_t at;  // one of `xs`
  };

  std::string name;  // of its experiment
  std::string title;
  std::string x_label;
  std::string y_label;
  bool x_is_bytes = false;
  std::vector<int64_t> xs;
  std::vector<double> times;
  std::vector<Mark> marks;  // none without a clear step

  /// Keeps the least time so far at each x up to `last`. A pass visits them all, so that a slow
  /// spell spoils none for good.
  void measure(int passes, const std::function<double(int64_t x)>& time, int64_t last = INT64_MAX);
  std::optional<int64_t> marked(std::string_view key) const;
};

/// Something measured. Its key ends in its unit.
struct Figure {
  std::string key;
  std::optional<double> value;  // none without a clear step
  int64_t reported = 0;         // what the system or the driver says, if it does
};

/// A key of a profile that the compiler reads.
struct Setting {
  std::string key;
  std::vector<int64_t> values;  // one, or one an axis
};

struct Findings {
  std::string device;
  std::string base;  // the built-in target
  std::vector<Setting> settings;
  std::vector<Figure> figures;
  std::vector<Curve> curves;

  /// None if its experiment did not run, or found no step.
  std::optional<double> figure(std::string_view key) const;
};

/// `low`, a power of two, and on up to `high` in `parts` equal parts of each doubling.
std::vector<int64_t> ladder(int64_t low, int64_t high, int parts);

/// Such as "64 B" or "1.25 MiB".
std::string bytes_text(int64_t bytes);

std::string as_text(const Findings& findings);
/// JSON that `--target` takes. A figure with no value is named under "no_clear_step", and no more.
std::string as_profile(const Findings& findings);

}  // namespace ingot::probe
