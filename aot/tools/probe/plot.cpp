#include "aot/tools/probe/plot.h"

#include <algorithm>
#include <cmath>

#include "aot/io/html.h"

namespace ingot::probe {
namespace {

constexpr int width = 760;
constexpr int height = 420;
constexpr int left = 70;
constexpr int right = width - 40;
constexpr int top = 70;
constexpr int bottom = height - 56;

/// Puts values on pixels, logarithmically.
struct Axis {
  double low;
  double high;
  double from;
  double to;

  double operator()(double value) const {
    return std::lerp(from, to, std::log(value / low) / std::log(high / low));
  }
};

/// It spans at least a factor of four, so that noise on a level curve looks like what it is.
Axis time_axis(const std::vector<double>& times) {
  const auto [least, most] = std::ranges::minmax(times);
  const double margin = std::max(1.25, 2 / std::sqrt(most / least));
  return {least / margin, most * margin, bottom, top};
}

class Plot {
 public:
  explicit Plot(const Curve& curve)
      : curve_(curve),
        x_{static_cast<double>(curve.xs.front()), static_cast<double>(curve.xs.back()), left,
           right},
        y_(time_axis(curve.times)) {}

  Html grid() const {
    Html lines;
    const int64_t factor = curve_.xs.back() / curve_.xs.front() > 1024 ? 4 : 2;
    for (int64_t x = curve_.xs.front(); x <= curve_.xs.back(); x *= factor) {
      lines += Html(R"(<path class="grid" d="M{0:.1f} {1}V{2}"/>)"
                    R"(<text x="{0:.1f}" y="{3}" text-anchor="middle">{4}</text>)"
                    "\n",
                    place(x), top, bottom, bottom + 18, x_text(x));
    }
    const auto digits = y_.high / y_.low > 10 ? std::vector{1.0, 2.0, 5.0}
                                              : std::vector{1.0, 1.5, 2.0, 3.0, 5.0, 7.0};
    for (int power = std::floor(std::log10(y_.low)); std::pow(10, power) <= y_.high; ++power) {
      for (const double digit : digits) {
        const double y = digit * std::pow(10, power);
        if (y < y_.low || y > y_.high) continue;
        lines += Html(R"(<path class="grid" d="M{1} {0:.1f}H{2}"/>)"
                      R"(<text x="{3}" y="{0:.1f}" dy="4" text-anchor="end">{4:g}</text>)"
                      "\n",
                      y_(y), left, right, left - 8, y);
      }
    }
    return lines;
  }

  Html samples() const {
    Html points;
    Html dots;
    for (size_t i = 0; i < curve_.xs.size(); ++i) {
      const double x = place(curve_.xs[i]);
      const double y = y_(curve_.times[i]);
      points += Html("{:.1f},{:.1f} ", x, y);
      dots += Html(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>{}: {:.4g}</title></circle>)"
                   "\n",
                   x, y, x_text(curve_.xs[i]), curve_.times[i]);
    }
    return Html("<polyline points=\"{}\"/>\n{}", points, dots);
  }

  Html marks() const {
    if (curve_.marks.empty()) {
      return Html(R"(<text class="step" x="{}" y="{}">no clear step</text>)", left + 8, top + 16);
    }
    Html lines;
    int baseline = top;
    for (const auto& [key, at] : curve_.marks) {
      lines +=
          Html(R"(<path class="step" d="M{0:.1f} {1}V{2}"/>)"
               R"(<text class="step" x="{0:.1f}" y="{3}" dx="-6" text-anchor="end">{4}: {5}</text>)"
               "\n",
               place(at), top, bottom, baseline += 16, key, x_text(at));
    }
    return lines;
  }

 private:
  double place(int64_t x) const { return x_(static_cast<double>(x)); }
  std::string x_text(int64_t x) const {
    return curve_.x_is_bytes ? bytes_text(x) : std::to_string(x);
  }

  const Curve& curve_;
  Axis x_;
  Axis y_;
};

/// A driver may put anything in a name, and XML takes neither control codes nor broken UTF-8.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return text;
}

}  // namespace

std::string as_svg(const Curve& curve, const std::string& device) {
  const Plot plot(curve);
  return Html(
             R"svg(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}">
<style>
text {{ font: 12px sans-serif; fill: #333 }}
text.title {{ font-size: 17px; font-weight: bold }}
text.step {{ fill: #b3401a; font-weight: bold }}
path.step {{ stroke: #b3401a; stroke-width: 1.5; stroke-dasharray: 5 3 }}
path.grid {{ stroke: #e4e4e4 }}
polyline {{ fill: none; stroke: #1f5fa8; stroke-width: 1.5 }}
circle {{ fill: #1f5fa8 }}
</style>
<rect width="100%" height="100%" fill="white"/>
<text class="title" x="{2}" y="30">{3}</text>
<text x="{2}" y="50">{4}</text>
<text x="{5}" y="{6}" text-anchor="middle">{7}</text>
<text transform="translate(20 {8}) rotate(-90)" text-anchor="middle">{9}</text>
{10}{11}{12}</svg>
)svg",
             width, height, left, curve.title, printable(device), (left + right) / 2, height - 14,
             curve.x_label, (top + bottom) / 2, curve.y_label, plot.grid(), plot.samples(),
             plot.marks())
      .markup();
}

}  // namespace ingot::probe
