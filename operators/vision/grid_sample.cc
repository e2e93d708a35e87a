// GridSample and its first two derivatives. Each is a sum over the pixels
// around a point, with weights that are products of one factor for each axis.

#include <algorithm>
#include <cmath>
#include <span>

#include "doppio/core/operator.h"
#include "doppio/operators/vision/interpolation.h"

namespace doppio::vision {
namespace {

constexpr double kGridCubic = -0.75;

struct GridArguments {
  enum class Padding { kZeros, kBorder, kReflection };

  Interpolation mode = Interpolation::kLinear;
  Padding padding = Padding::kZeros;
  bool align_corners = false, in_pixels = false;

  void Describe(Schema& s) {
    s.Arg("mode", &mode, {"nearest", "linear", "cubic"},
          "How to interpolate. `nearest` rounds a tie to the even pixel.")
        .Arg("padding_mode", &padding, {"zeros", "border", "reflection"},
             "What lies outside the image: zeros, the nearest edge, or the "
             "image mirrored at -1 and 1.")
        .Arg("align_corners", &align_corners,
             "-1 and 1 are the centres of the outermost pixels, not their "
             "outer edges.")
        .Arg("in_pixels", &in_pixels,
             "Coordinates count pixels, from the centre of the first.");
  }

  // Where a coordinate lies on an axis of n pixels.
  template <class T>
  T Position(T coordinate, int64_t n) const {
    if (in_pixels) return coordinate;
    return align_corners ? (coordinate + 1) / 2 * (n - 1)
                         : ((coordinate + 1) * n - 1) / 2;
  }
  double PixelsPerUnit(int64_t n) const {
    return in_pixels ? 1 : (align_corners ? n - 1 : n) / 2.0;
  }

  // The mirrored image repeats after so many pixels.
  int64_t Period(int64_t n) const {
    return align_corners ? std::max<int64_t>(2 * n - 2, 1) : 2 * n;
  }

  // The pixel that stands at place j, or -1 for a zero.
  int64_t Pixel(int64_t j, int64_t n) const {
    if (j >= 0 && j < n) return j;
    if (padding == Padding::kZeros) return -1;
    if (padding == Padding::kBorder) return j < 0 ? 0 : n - 1;
    const int64_t period = Period(n);
    j = (j % period + period) % period;
    return j < n ? j : period - j - !align_corners;
  }

  // A position with the same surroundings that fits an integer, or NaN.
  double Nearby(double position, int64_t n) const {
    if (position >= -3 && position <= n + 2) return position;
    return padding == Padding::kReflection
               ? std::fmod(position, Period(n))
               : std::clamp<double>(position, -3, n + 2);
  }
};

// The pixels around a position on one axis.
struct AxisTaps {
  template <class T>
  AxisTaps(const GridArguments& grid, T coordinate, int64_t n, bool slopes) {
    // A tie between two pixels is judged in the coordinate's own precision.
    const bool nearest = grid.mode == Interpolation::kNearest;
    const double position =
        grid.Nearby(nearest ? grid.Position(coordinate, n)
                            : grid.Position<double>(coordinate, n),
                    n);
    if (std::isnan(position)) return;
    if (nearest) {
      pixels[0] = grid.Pixel(static_cast<int64_t>(std::nearbyint(position)), n);
      weights[0][0] = 1;
      weights[1][0] = weights[2][0] = 0;
      count = pixels[0] >= 0;
      return;
    }
    const int reach = ReachOf(grid.mode);
    const auto floor = static_cast<int64_t>(std::floor(position));
    for (int k = 1 - reach; k <= reach; ++k) {
      pixels[count] = grid.Pixel(floor + k, n);
      if (pixels[count] < 0) continue;
      const double d = std::abs(position - (floor + k));
      weights[0][count] = WeightAt(grid.mode, d, kGridCubic);
      if (slopes) SetSlopes(grid.mode, k, d, grid.PixelsPerUnit(n));
      ++count;
    }
  }

  // For the pixel k places after the one at or below the position.
  void SetSlopes(Interpolation mode, int k, double d, double pixels_per_unit) {
    constexpr double a = kGridCubic;
    double first = -1, second = 0;
    if (mode == Interpolation::kCubic && (k == 0 || k == 1)) {
      first = (3 * (a + 2) * d - 2 * (a + 3)) * d;
      second = 6 * (a + 2) * d - 2 * (a + 3);
    } else if (mode == Interpolation::kCubic) {
      first = a * (d - 2) * (3 * d - 4);
      second = a * (6 * d - 10);
    }
    weights[1][count] = (k > 0 ? -first : first) * pixels_per_unit;
    weights[2][count] = second * pixels_per_unit * pixels_per_unit;
  }

  int count = 0;
  int64_t pixels[4];
  // The weights, and their first and second derivatives by the coordinate.
  double weights[3][4];
};

struct GridTap {
  int64_t pixel;
  double weight;
};

// The images and their points. With a `direction`, which is like the grid, each
// result is replaced by its derivative as the points move that way.
class GridSampler {
 public:
  GridSampler() = default;
  GridSampler(const GridArguments& grid, const Shape& x, const Shape& points)
      : grid_(grid) {
    DOPPIO_ENFORCE(x.rank() >= 3 && x.rank() <= 5,
                   "X must have 3 to 5 axes, got {}", x);
    extents_ = x.From(2);
    rank_ = extents_.rank();
    DOPPIO_ENFORCE(
        points.rank() == x.rank() && points[0] == x[0] && points[-1] == rank_,
        "grid must be [{}, ..., {}] with {} axes, got {}", x[0], rank_,
        x.rank(), points);
    const Shape each = points.First(-1).From(1);
    output_ = x.First(2).Concat(each);
    DOPPIO_ENFORCE(extents_.size() > 0 || output_.size() == 0,
                   "the images {} have no pixels", x);
    batch_ = x[0];
    channels_ = x[1];
    points_ = each.size();
    for (int k = 0; k < rank_; ++k) most_taps_ *= 2 * ReachOf(grid.mode);
  }

  const Shape& output() const { return output_; }

  template <class T>
  void Sample(const Context& ctx, const T* x, const T* grid, const T* direction,
              T* y) const {
    if (output_.size() == 0) return;
    ParallelFor(ctx, batch_ * points_, (channels_ + 8.0) * most_taps_,
                [&](int64_t begin, int64_t end) {
                  ForEachPoint(
                      grid, direction, -1, begin, end, 0, channels_,
                      [&](int64_t, int64_t plane, int64_t to, Taps taps) {
                        y[to] = static_cast<T>(Dot(x + plane, taps));
                      });
                });
  }

  // Threads take channels, since two points may share a pixel.
  template <class T>
  void ImageGradient(const Context& ctx, const T* dy, const T* grid,
                     const T* direction, Out<T> dx) const {
    std::fill_n(dx.data(), dx.size(), 0);
    if (output_.size() == 0) return;
    ParallelFor(ctx, channels_, 1.0 * batch_ * points_ * most_taps_,
                [&](int64_t begin, int64_t end) {
                  ForEachPoint(
                      grid, direction, -1, 0, batch_ * points_, begin, end,
                      [&](int64_t, int64_t plane, int64_t from, Taps taps) {
                        for (const auto& [pixel, weight] : taps)
                          dx[plane + pixel] +=
                              static_cast<T>(weight * dy[from]);
                      });
                });
  }

  template <class T>
  void GridGradient(const Context& ctx, const T* dy, const T* x, const T* grid,
                    const T* direction, Out<T> dgrid) const {
    std::fill_n(dgrid.data(), dgrid.size(), 0);
    if (output_.size() == 0) return;
    ParallelFor(
        ctx, batch_ * points_, (channels_ + 8.0) * most_taps_ * rank_,
        [&](int64_t begin, int64_t end) {
          for (int k = 0; k < rank_; ++k) {
            ForEachPoint(
                grid, direction, k, begin, end, 0, channels_,
                [&](int64_t point, int64_t plane, int64_t from, Taps taps) {
                  dgrid[point * rank_ + k] +=
                      static_cast<T>(dy[from] * Dot(x + plane, taps));
                });
          }
        });
  }

 private:
  using Taps = std::span<const GridTap>;
  static constexpr int kMostTaps = 64;

  template <class T>
  static double Dot(const T* image, Taps taps) {
    double sum = 0;
    for (const auto& [pixel, weight] : taps) sum += weight * image[pixel];
    return sum;
  }

  // Writes a point's taps, and returns their number. Unless `by` is -1, the
  // weights are differentiated by that coordinate.
  template <class T>
  int FindTaps(const T* point, const T* direction, int by,
               GridTap* taps) const {
    double moved[kMostTaps];  // The weights' derivatives along the direction.
    taps[0] = {0, 1};
    moved[0] = 0;
    int count = 1;
    // The first coordinate goes with the last axis.
    for (int k = rank_ - 1; k >= 0; --k) {
      const int64_t n = extents_[rank_ - 1 - k];
      const AxisTaps axis(grid_, point[k], n, direction || k == by);
      const double* const weights = axis.weights[k == by];
      const double* const slopes = axis.weights[(k == by) + 1];
      // From the end, so that each tap is read before it is overwritten.
      for (int i = count - 1; i >= 0; --i) {
        const GridTap tap = taps[i];
        for (int j = axis.count - 1; j >= 0; --j) {
          taps[i * axis.count + j] = {tap.pixel * n + axis.pixels[j],
                                      tap.weight * weights[j]};
          if (!direction) continue;
          moved[i * axis.count + j] =
              moved[i] * weights[j] + tap.weight * slopes[j] * direction[k];
        }
      }
      count *= axis.count;
    }
    for (int i = 0; direction && i < count; ++i) taps[i].weight = moved[i];
    return count;
  }

  // Calls visit(point, offset of a channel in X, offset in Y, taps). Points
  // count through the batch. They go in blocks, whose taps serve all channels
  // while those are read and written one at a time.
  template <class T, class Visit>
  void ForEachPoint(const T* grid, const T* direction, int by, int64_t begin,
                    int64_t end, int64_t first_channel, int64_t end_channel,
                    const Visit& visit) const {
    constexpr int64_t kBlock = 128;
    const Scratch<GridTap> taps(kBlock * most_taps_);
    size_t counts[kBlock];
    while (begin < end) {
      const int64_t image = begin / points_, first = begin % points_;
      const int64_t size = std::min({kBlock, end - begin, points_ - first});
      for (int64_t i = 0; i < size; ++i) {
        const int64_t at = (begin + i) * rank_;
        counts[i] = FindTaps(grid + at, direction ? direction + at : nullptr,
                             by, &taps[i * most_taps_]);
      }
      for (int64_t c = first_channel; c < end_channel; ++c) {
        const int64_t plane = image * channels_ + c;
        for (int64_t i = 0; i < size; ++i) {
          visit(begin + i, plane * extents_.size(), plane * points_ + first + i,
                Taps(&taps[i * most_taps_], counts[i]));
        }
      }
      begin += size;
    }
  }

  GridArguments grid_;
  Shape extents_, output_;
  int rank_ = 0;
  int64_t batch_ = 0, channels_ = 0, points_ = 0, most_taps_ = 1;
};

struct GridSample {
  GridArguments arguments;
  GridSampler sampler;

  void Describe(Schema& s) {
    s.Doc(
         "Samples images at given points, as PyTorch's `grid_sample` does. A "
         "point with a NaN gives 0, as does an infinite one under "
         "`reflection`.")
        .Input("X", "[N, C, ...], with d = 1 to 3 more axes.")
        .Input("grid",
               "[N, ..., d], of the same rank. A point is (x, y, z), so it "
               "begins with X's last axis. The image spans -1 to 1.")
        .Output("Y", "[N, C, ...], with the grid's extents.");
    arguments.Describe(s);
  }

  void Prepare(Shapes& s) {
    sampler = {arguments, s.input(0), s.input(1)};
    s.SetOutput(0, sampler.output());
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> grid, Out<T> y) const {
    sampler.Sample<T>(ctx, x.data(), grid.data(), nullptr, y.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrads(g.Op("GridSampleGradient",
                         {g.output_grad(0), g.input(0), g.input(1)}, g.args(),
                         2));
  }

  // Interpolates an image of these extents at a point.
  double ValueAt(const double* image, const Shape& extents,
                 const double* point) const {
    if (extents.rank() == 0) return *image;
    const int64_t n = extents[0];
    const Shape rest = extents.From(1);
    const double position =
        arguments.Nearby(arguments.Position(point[rest.rank()], n), n);
    if (std::isnan(position)) return 0;
    const auto slice = [&](double j) {
      const int64_t pixel = arguments.Pixel(static_cast<int64_t>(j), n);
      return pixel < 0 ? 0 : ValueAt(image + pixel * rest.size(), rest, point);
    };
    if (arguments.mode == Interpolation::kNearest)
      return slice(std::nearbyint(position));
    const int reach = ReachOf(arguments.mode);
    double sum = 0;
    for (int k = 1 - reach; k <= reach; ++k) {
      const double j = std::floor(position) + k;
      sum += WeightAt(arguments.mode, std::abs(position - j), kGridCubic) *
             slice(j);
    }
    return sum;
  }

  void Reference(In<double> x, In<double> grid, Result<double> y) const {
    const Shape extents = x.shape().From(2),
                points = grid.shape().First(-1).From(1);
    y.Resize(x.shape().First(2).Concat(points));
    for (int64_t e = 0; e < y.size(); ++e) {
      const int64_t plane = e / points.size();
      const int64_t point =
          plane / x.dim(1) * points.size() + e % points.size();
      y[e] = ValueAt(&x[plane * extents.size()], extents,
                     &grid[point * extents.rank()]);
    }
  }

  void Examples(Samples& s) const {
    const Sample row = Given({1, 1, 1, 4}, {8, 16, 32, 64});
    const Sample points = Given({1, 1, 3, 2}, {-0.125, 0, 0.875, 0, -1.375, 0});
    s.Add("zeros", {row, points}).Gives({Given({1, 1, 1, 3}, {20, 48, 0})});
    s.Add("border", {row, points}, {{"padding_mode", "border"}})
        .Gives({Given({1, 1, 1, 3}, {20, 64, 8})});
    s.Add("reflection", {row, points}, {{"padding_mode", "reflection"}})
        .Gives({Given({1, 1, 1, 3}, {20, 64, 10})});
    s.Add("corners", {row, points},
          {{"padding_mode", "reflection"}, {"align_corners", 1}})
        .Gives({Given({1, 1, 1, 3}, {21, 58, 12.5})});
    s.Add("pixels",
          {Given({1, 1, 4}, {0, 32, 0, 0}), Given({1, 2, 1}, {0.5, 2.5})},
          {{"mode", "cubic"}, {"in_pixels", 1}})
        .Gives({Given({1, 1, 2}, {19, -3})});

    constexpr const char* kPaddings[] = {"zeros", "border", "reflection"};
    for (const char* mode : {"nearest", "linear", "cubic"}) {
      const Arguments args = {{"mode", mode},
                              {"padding_mode", kPaddings[s.Size(0, 2)]},
                              {"align_corners", s.Size(0, 1)}};
      const int64_t batch = s.Size(0, 2);
      s.Add(fmt::format("{} images", mode),
            {Normal({batch, s.Size(0, 3), s.Size(1, 6), s.Size(1, 6)}),
             Uniform({batch, s.Size(0, 3), s.Size(1, 50), 2}, -2.5, 2.5)},
            args);
      s.Add(fmt::format("{} volumes", mode),
            {Normal({1, 2, s.Size(1, 4), 3, 4}),
             Uniform({1, 2, 1, s.Size(1, 3), 3}, -1.5, 1.5)},
            args);
    }
    s.Add("any points", {Uniform({1, 2, 3, 4}, 1, 2), Normal({1, 3, 4, 2})},
          {{"padding_mode", kPaddings[s.Size(0, 2)]}});
    s.Add("three coordinates", {row, Normal({1, 1, 1, 3})})
        .Fails("grid must be [1, ..., 2]");
    s.Add("no pixels", {Normal({1, 1, 0, 2}), points}).Fails("no pixels");
    s.Add("no image", {Normal({1, 2}), points}).Fails("3 to 5 axes");
  }
};

struct GridSampleGradient {
  GridArguments arguments;
  GridSampler sampler;

  void Describe(Schema& s) {
    s.GradientOf("GridSample")
        .Input("dY")
        .Input("X")
        .Input("grid")
        .Output("dX", "", kOptional)
        .Output("dgrid", "", kOptional);
    arguments.Describe(s);
  }

  void Prepare(Shapes& s) {
    sampler = {arguments, s.input(1), s.input(2)};
    s.ExpectInput(0, sampler.output());
    s.SetOutput(0, s.input(1));
    s.SetOutput(1, s.input(2));
  }

  template <class T>
  void Run(const Context& ctx, In<T> dy, In<T> x, In<T> grid, Out<T> dx,
           Out<T> dgrid) const {
    if (dx.wanted())
      sampler.ImageGradient<T>(ctx, dy.data(), grid.data(), nullptr, dx);
    if (dgrid.wanted()) {
      sampler.GridGradient<T>(ctx, dy.data(), x.data(), grid.data(), nullptr,
                              dgrid);
    }
  }

  void Gradient(GradientBuilder& g) const {
    const Value dy = g.input(0), grid = g.input(2);
    Values grads(3);
    if (g.has_output_grad(1)) {
      grads = g.Op("GridSampleGradientGradient",
                   {dy, g.input(1), grid, g.output_grad(1)}, g.args(), 3);
    }
    if (g.has_output_grad(0)) {
      const auto add = [&](Value& total, Value term) {
        total = total ? g.Op("Add", {total, term}) : term;
      };
      const Value ddx = g.output_grad(0);
      add(grads[0], g.Op("GridSample", {ddx, grid}, g.args()));
      add(grads[2],
          g.Op("GridSampleGradient", {dy, ddx, grid}, g.args(), 2)[1]);
    }
    g.SetInputGrads(grads);
  }
};

// The derivatives of Y, dX and dgrid as the grid moves in a direction.
struct GridSampleGradientGradient {
  GridArguments arguments;
  GridSampler sampler;

  void Describe(Schema& s) {
    s.GradientOf("GridSampleGradient")
        .Input("dY")
        .Input("X")
        .Input("grid")
        .Input("direction")
        .Output("ddY", "", kOptional)
        .Output("dX", "", kOptional)
        .Output("dgrid", "", kOptional)
        .NoGradient("GridSample has only two derivatives by its grid");
    arguments.Describe(s);
  }

  void Prepare(Shapes& s) {
    sampler = {arguments, s.input(1), s.input(2)};
    s.ExpectInput(0, sampler.output());
    s.ExpectInput(3, s.input(2));
    for (int i = 0; i < 3; ++i) s.SetOutput(i, s.input(i));
  }

  template <class T>
  void Run(const Context& ctx, In<T> dy, In<T> x, In<T> grid, In<T> direction,
           Out<T> ddy, Out<T> dx, Out<T> dgrid) const {
    const T *const points = grid.data(), *const moves = direction.data();
    if (ddy.wanted()) sampler.Sample(ctx, x.data(), points, moves, ddy.data());
    if (dx.wanted()) sampler.ImageGradient(ctx, dy.data(), points, moves, dx);
    if (dgrid.wanted())
      sampler.GridGradient(ctx, dy.data(), x.data(), points, moves, dgrid);
  }
};

}  // namespace

void RegisterGridSample(Registry& r) {
  r.AddReal<GridSample>("GridSample");
  r.AddReal<GridSampleGradient>("GridSampleGradient");
  r.AddReal<GridSampleGradientGradient>("GridSampleGradientGradient");
}

}  // namespace doppio::vision
