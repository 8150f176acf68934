#include "core/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace ringtune {
namespace {

constexpr double kLeft = 62;
constexpr double kRight = 452;
constexpr double kTop = 10;
constexpr double kBottom = 186;
constexpr size_t kMostDots = 40;
constexpr int64_t kMostBars = 40;

// A distance between ticks that is 1, 2 or 5 times a power of ten.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

// "1.5e5": the usual "1.5e+05" is wider than the margin.
std::string tick_label(double value) {
  const std::string text = fmt::format("{:.5g}", value);
  const size_t mark = text.find('e');
  return mark == std::string::npos
             ? text
             : fmt::format("{}e{}", text.substr(0, mark), std::stoi(text.substr(mark + 1)));
}

struct Axis {
  double low;
  double high;
  double step;

  // An axis over the range, widened to whole ticks.
  static Axis around(double low, double high, double least_step) {
    const double span = std::max(high - low, std::abs(high) * 1e-3);
    const double step = round_step(std::max(span > 0 ? span / 5 : 1, least_step));
    const double first = std::floor(low / step) * step;
    return {first, std::max(std::ceil(high / step) * step, first + step), step};
  }

  double share_of(double value) const { return (value - low) / (high - low); }

  std::vector<double> ticks() const {
    std::vector<double> values(static_cast<size_t>((high - low) / step + 1e-6) + 1);
    for (size_t index = 0; index < values.size(); ++index)
      values[index] = low + static_cast<double>(index) * step;
    return values;
  }
};

struct Frame {
  Axis across;
  Axis up;

  double x(double value) const { return std::lerp(kLeft, kRight, across.share_of(value)); }
  double y(double value) const { return std::lerp(kBottom, kTop, up.share_of(value)); }
  std::string place(double step, double value) const {
    return fmt::format("{:.1f},{:.1f} ", x(step), y(value));
  }

  std::string around(const std::string& marks) const {
    std::string svg = R"(<svg viewBox="0 0 480 210" role="img">)";
    for (const double tick : up.ticks()) {
      svg += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kLeft, y(tick), kRight);
      svg += fmt::format(R"(<text x="{}" y="{:.1f}" text-anchor="end">{}</text>)", kLeft - 6, y(tick) + 4,
                         tick_label(tick));
    }
    for (const double tick : across.ticks())
      svg += fmt::format(R"(<text x="{:.1f}" y="204" text-anchor="middle">{:.0f}</text>)", x(tick), tick);
    return svg + marks + "</svg>";
  }
};

Axis from_zero_to(int64_t last) {
  const auto high = static_cast<double>(std::max<int64_t>(last, 1));
  return {0, high, round_step(std::max(high / 6, 1.0))};
}

std::string marks_of(const std::vector<Curve::Point>& points, const Frame& frame) {
  std::string line;
  std::string band;
  std::string dots;
  for (const Curve::Point& point : points) {
    line += frame.place(point.step, point.value);
    band.insert(0, frame.place(point.step, point.lowest));
    band += frame.place(point.step, point.highest);
    if (points.size() > kMostDots) continue;
    dots +=
        fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>step {:.0f}: {:.5g}</title></circle>)",
                    frame.x(point.step), frame.y(point.value), point.step, point.value);
  }

  return fmt::format(R"(<polygon points="{}"/><polyline points="{}"/>{})", band, line, dots);
}

}  // namespace

std::string line_chart(const std::vector<const Curve*>& curves, int64_t last_step, bool starts_at_zero) {
  std::vector<Curve::Point> points;
  for (const Curve* curve : curves) {
    if (curve != nullptr) points.insert(points.end(), curve->points().begin(), curve->points().end());
  }
  if (points.empty()) return "";
  const double lowest = std::ranges::min(points, {}, &Curve::Point::lowest).lowest;
  const double highest = std::ranges::max(points, {}, &Curve::Point::highest).highest;
  const Frame frame{from_zero_to(last_step), Axis::around(starts_at_zero ? 0 : lowest, highest, 0)};
  std::string marks;
  for (size_t index = 0; index < curves.size(); ++index) {
    if (curves[index] != nullptr)
      marks += fmt::format(R"(<g class="c{}">{}</g>)", index, marks_of(curves[index]->points(), frame));
  }
  return frame.around(marks);
}

std::string histogram(const std::map<int64_t, int64_t>& counts) {
  const int64_t largest = std::max<int64_t>(counts.rbegin()->first, 1);
  const int64_t width = (largest + kMostBars - 1) / kMostBars;
  std::vector<int64_t> bars((largest + width - 1) / width);
  for (const auto& [value, count] : counts) bars[std::max<int64_t>(value - 1, 0) / width] += count;
  const Frame frame{from_zero_to(largest), Axis::around(0, static_cast<double>(std::ranges::max(bars)), 1)};

  std::string marks;
  for (int64_t bar = 0; bar < std::ssize(bars); ++bar) {
    if (bars[bar] == 0) continue;
    const int64_t last = std::min((bar + 1) * width, largest);
    const double left = frame.x(static_cast<double>(bar * width));
    const double height =
        std::max(kBottom - frame.y(static_cast<double>(bars[bar])), 1.5);  // one row must show
    marks += fmt::format(
        R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"><title>{} to {}: {}</title></rect>)",
        left, kBottom - height, std::max(frame.x(static_cast<double>(last)) - left - 1, 1.5), height,
        bar * width + 1, last, bars[bar]);
  }
  return frame.around(marks);
}

}  // namespace ringtune
