#include "doppio/workspace/train/line_chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace doppio::train {
namespace {

std::string XmlEscaped(const std::string& text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '<' || c == '>' || c == '&') {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    } else {
      // XML has no control characters.
      escaped += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return escaped;
}

// Maps values to pixels, between round numbers.
struct ChartAxis {
  ChartAxis(const std::vector<Curve>& curves, int side, double from, double to)
      : first_pixel(from), last_pixel(to) {
    double least = INFINITY, most = -INFINITY;
    for (const Curve& curve : curves) {
      for (const auto& point : curve.points) {
        if (!std::isfinite(point[side])) continue;
        least = std::min(least, point[side]);
        most = std::max(most, point[side]);
      }
    }
    if (least > most) least = most = 0;
    const double rough =
        most > least ? (most - least) / 6 : std::max(std::abs(most), 1.0) / 6;
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    step = unit * (rough <= 2 * unit ? 2 : rough <= 5 * unit ? 5 : 10);
    first = std::floor(least / step);
    ticks = std::max(1, static_cast<int>(std::ceil(most / step) - first));
  }

  double Tick(int i) const { return (first + i) * step; }
  double Pixel(double value) const {
    return std::lerp(first_pixel, last_pixel, (value / step - first) / ticks);
  }

  double first_pixel, last_pixel, step, first;
  int ticks;
};

}  // namespace

std::string LineChart(const std::vector<Curve>& curves,
                      const std::string& x_name) {
  const ChartAxis x(curves, 0, 70, 610), y(curves, 1, 350, 20);
  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 400" font-family="sans-serif" font-size="13">)"
      "\n<rect width=\"640\" height=\"400\" fill=\"white\"/>\n";
  const auto label = [&](double at_x, double at_y, const char* anchor,
                         const char* colour, const std::string& text) {
    svg += fmt::format(
        "<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\" "
        "fill=\"{}\">{}</text>\n",
        at_x, at_y, anchor, colour, XmlEscaped(text));
  };
  for (int i = 0; i <= y.ticks; ++i) {
    svg += fmt::format("<path d=\"M70 {:.1f}H610\" stroke=\"#ddd\"/>\n",
                       y.Pixel(y.Tick(i)));
    label(62, y.Pixel(y.Tick(i)) + 4, "end", "#444",
          fmt::format("{:g}", y.Tick(i)));
  }
  for (int i = 0; i <= x.ticks; ++i)
    label(x.Pixel(x.Tick(i)), 370, "middle", "#444",
          fmt::format("{:g}", x.Tick(i)));
  label(340, 392, "middle", "#444", x_name);
  for (size_t i = 0; i < curves.size(); ++i) {
    const char* colour = i % 2 == 0 ? "#0072b2" : "#d55e00";
    std::string points;
    for (const auto& [at_x, at_y] : curves[i].points) {
      if (!std::isfinite(at_y)) continue;
      const std::string point =
          fmt::format("{:.1f},{:.1f} ", x.Pixel(at_x), y.Pixel(at_y));
      points += points.empty() ? point + point
                               : point;  // So that a lone point shows.
    }
    svg += fmt::format(
        "<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" "
        "stroke-width=\"2\" stroke-linecap=\"round\"/>\n",
        points, colour);
    label(604, 38 + 18.0 * i, "end", colour, curves[i].name);
  }
  return svg + "</svg>\n";
}

}  // namespace doppio::train
