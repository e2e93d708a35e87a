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

constexpr double kChartLeft = 70, kChartRight = 610;

// Maps values to pixels, between round numbers.
class ChartAxis {
 public:
  ChartAxis(const std::vector<Curve>& curves, int side, double from, double to)
      : first_pixel_(from), last_pixel_(to) {
    double least = INFINITY, most = -INFINITY;
    std::vector<double> values;
    for (const Curve& curve : curves) {
      for (const auto& point : curve.points) {
        // Beyond this, the range itself would overflow.
        if (!(std::abs(point[side]) < 1e300)) continue;
        least = std::min(least, point[side]);
        most = std::max(most, point[side]);
        values.push_back(point[side]);
      }
    }
    if (least > most) least = most = 0;
    // On a linear axis, most of such a curve would lie flat at the bottom.
    const auto is_low = [&](double value) { return value < most / 4; };
    is_logarithmic_ =
        side == 1 && least > 1e-300 && most > 20 * least &&
        2 * std::ranges::count_if(values, is_low) >= std::ssize(values);
    least = Scaled(least);
    most = Scaled(most);
    const double size = std::max(std::abs(least), std::abs(most));
    const double rough = most - least > 1e-9 * size + 1e-300
                             ? (most - least) / 6
                             : std::max(size, 1.0) / 6;
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    step_ = is_logarithmic_ ? std::ceil(rough)
                            : unit * (rough <= 2 * unit   ? 2
                                      : rough <= 5 * unit ? 5
                                                          : 10);
    first_ = std::floor(least / step_);
    steps_ = std::max(1, static_cast<int>(std::ceil(most / step_) - first_));
  }

  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    for (int i = 0; i <= steps_; ++i) {
      const double at = (first_ + i) * step_;
      const double tick = is_logarithmic_ ? std::pow(10, at) : at;
      ticks.push_back(tick);
      if (is_logarithmic_ && step_ == 1 && steps_ <= 3 && i < steps_)
        ticks.insert(ticks.end(), {2 * tick, 5 * tick});
    }
    return ticks;
  }

  double Pixel(double value) const {
    return std::lerp(first_pixel_, last_pixel_,
                     (Scaled(value) / step_ - first_) / steps_);
  }

 private:
  double Scaled(double value) const {
    return is_logarithmic_ ? std::log10(value) : value;
  }

  double first_pixel_, last_pixel_, step_, first_;
  int steps_;
  bool is_logarithmic_;
};

std::string ChartLabel(double x, double y, const char* anchor,
                       const std::string& text, const char* colour = "#444") {
  return fmt::format(
      "<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\" "
      "fill=\"{}\">{}</text>\n",
      x, y, anchor, colour, XmlEscaped(text));
}

// The legend is above the plot, where no curve crosses it.
std::string ChartPanel(const std::vector<Curve>& curves, const ChartAxis& x,
                       double top, double bottom) {
  const ChartAxis y(curves, 1, bottom, top);
  std::string svg;
  for (const double tick : y.Ticks()) {
    svg += fmt::format("<path d=\"M{} {:.1f}H{}\" stroke=\"#ddd\"/>\n",
                       kChartLeft, y.Pixel(tick), kChartRight);
    svg += ChartLabel(kChartLeft - 8, y.Pixel(tick) + 4, "end",
                      fmt::format("{:g}", tick));
  }
  for (const double tick : x.Ticks()) {
    svg += ChartLabel(x.Pixel(tick), bottom + 20, "middle",
                      fmt::format("{:.10g}", tick));
  }
  for (size_t i = 0; i < curves.size(); ++i) {
    const char* colour = i == 0 ? "#0072b2" : "#d55e00";
    std::string points;
    for (const auto& [at_x, at_y] : curves[i].points) {
      if (!std::isfinite(at_y)) continue;
      const std::string point =
          fmt::format("{:.1f},{:.1f} ", x.Pixel(at_x), y.Pixel(at_y));
      // So that a lone point shows.
      points += points.empty() ? point + point : point;
    }
    svg += fmt::format(
        "<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" "
        "stroke-width=\"2\" stroke-linecap=\"round\" "
        "stroke-linejoin=\"round\"/>\n",
        points, colour);
    svg += ChartLabel(i == 0 ? kChartLeft : kChartRight, top - 10,
                      i == 0 ? "start" : "end", curves[i].name, colour);
  }
  return svg;
}

}  // namespace

std::string LineChart(const std::vector<std::vector<Curve>>& panels,
                      const std::string& x_name) {
  const ChartAxis x(panels[0], 0, kChartLeft, kChartRight);
  std::string body;
  double bottom = -30;
  for (const std::vector<Curve>& curves : panels) {
    const double top = bottom + 62;
    bottom = top + (body.empty() ? 300 : 160);
    body += ChartPanel(curves, x, top, bottom);
  }
  body +=
      ChartLabel((kChartLeft + kChartRight) / 2, bottom + 42, "middle", x_name);
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 640 {0}\" "
      "font-family=\"sans-serif\" font-size=\"13\">\n"
      "<rect width=\"640\" height=\"{0}\" fill=\"white\"/>\n{1}</svg>\n",
      bottom + 52, body);
}

}  // namespace doppio::train
