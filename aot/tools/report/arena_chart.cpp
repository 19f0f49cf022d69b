#include "aot/tools/report/arena_chart.h"

#include <algorithm>

#include "aot/bundle/description.h"

namespace ingot {
namespace {

constexpr double left = 80;
constexpr double top = 12;
constexpr double width = 1100;
constexpr double height = 260;
constexpr size_t shades = 4;  // of the style sheet

struct Scale {
  double launches;
  double bytes;

  double x(double launch) const { return left + width * launch / launches; }
  double y(double offset) const { return top + height * (1 - offset / bytes); }
};

/// 1, 2 or 5 times a power of ten, for at most 20 labels.
size_t label_step(size_t launches) {
  for (size_t power = 1;; power *= 10) {
    for (const size_t digit : {1, 2, 5}) {
      if (launches <= 20 * digit * power) return digit * power;
    }
  }
}

Html axes(const Scale& scale, const std::vector<ChartLaunch>& launches, int64_t arena_bytes) {
  Html axes;
  for (int quarter = 0; quarter <= 4; ++quarter) {
    const int64_t offset = quarter == 4 ? arena_bytes : arena_bytes / 4 * quarter;
    axes += Html(R"(<path class="grid" d="M{0} {1:.1f}h{2}"/>)"
                 R"(<text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4}</text>)",
                 left, scale.y(offset), width, left - 8, size_of(offset));
  }
  for (size_t i = 0; i < launches.size(); i += label_step(launches.size())) {
    axes += Html(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", scale.x(i + 0.5),
                 top + height + 18, launches[i].number);
  }
  return axes;
}

Html box(const Scale& scale, const Lifetime& buffer, size_t shade,
         const std::vector<ChartLaunch>& launches) {
  const ChartLaunch& writer = launches.at(buffer.first);
  const double upper = scale.y(static_cast<double>(buffer.offset) + buffer.bytes);
  return Html(
      R"(<a href="#{}"><rect class="shade{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}">)"
      "<title>{} at {}, launches {} to {}\n{}</title></rect></a>\n",
      writer.anchor, shade, scale.x(buffer.first), upper,
      scale.x(buffer.last + 1) - scale.x(buffer.first),
      std::max(scale.y(buffer.offset) - upper, 1.0), size_of(buffer.bytes), buffer.offset,
      writer.number, launches.at(buffer.last).number, writer.label);
}

}  // namespace

Html arena_chart(const std::vector<Lifetime>& buffers, const std::vector<ChartLaunch>& launches,
                 int64_t arena_bytes) {
  const Scale scale{static_cast<double>(launches.size()), static_cast<double>(arena_bytes)};
  Html shapes = axes(scale, launches, arena_bytes);
  for (size_t i = 0; i < buffers.size(); ++i)
    shapes += box(scale, buffers[i], i % shades, launches);
  std::string line = fmt::format("M{} {:.1f}", left, scale.y(launches.at(0).bytes_in_use));
  for (size_t i = 0; i < launches.size(); ++i) {
    line += fmt::format("V{:.1f}H{:.1f}", scale.y(launches[i].bytes_in_use), scale.x(i + 1.0));
  }
  return Html(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="The arena over time">)"
              R"({}<path class="total" d="{}"/></svg>)",
              left + width + 10, top + height + 26, shapes, line);
}

}  // namespace ingot
