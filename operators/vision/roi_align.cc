// RoiAlign and its derivatives.

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "doppio/core/operator.h"

namespace doppio::vision {
namespace {

// The samples that a box takes along one axis.
struct BoxAxis {
  double Sample(int64_t bin, double k) const {
    return start + (bin + (k + 0.5) / samples) * bin_size;
  }

  double start, bin_size;
  double samples;  // In each bin. A vast box has more than an integer holds.
};

struct RoiArguments {
  enum class Mode { kAverage, kMax };

  Mode mode = Mode::kAverage;
  int64_t bins[2] = {1, 1}, sampling_ratio = 0;
  double spatial_scale = 1;
  bool aligned = true;

  void Describe(Schema& s) {
    s.Input("rois", "[R, 4]: x1, y1, x2, y2.", kNoGradient)
        .Input("batch_indices", "[R]: each box's image.", kNoGradient)
        .Arg("mode", &mode, {"avg", "max"},
             "A bin is the mean of its samples or, as in ONNX, the largest of "
             "the four weighted pixels of any sample.")
        .Arg("output_height", &bins[0], "The bins down a box.")
        .Arg("output_width", &bins[1], "The bins across it.")
        .Arg("sampling_ratio", &sampling_ratio,
             "The samples along each side of a bin. With 0, its length in "
             "pixels, rounded up.")
        .Arg("spatial_scale", &spatial_scale, "Turns the boxes into pixels.")
        .Arg("aligned", &aligned,
             "Pixels have their centres at 0.5, 1.5 and so on. Otherwise they "
             "are at whole numbers, and a box is at least one pixel wide.");
  }

  // X is that input, and the boxes and their images follow it.
  Shape Plan(Shapes& s, int x) const {
    s.ExpectRank(x, 4);
    s.ExpectRank(x + 1, 2);
    const int64_t boxes = s.input(x + 1)[0];
    s.ExpectInput(x + 1, {boxes, 4});
    s.ExpectInput(x + 2, {boxes});
    DOPPIO_ENFORCE(bins[0] > 0 && bins[1] > 0,
                   "output_height and output_width must be positive");
    DOPPIO_ENFORCE(sampling_ratio >= 0 && sampling_ratio <= 1024,
                   "sampling_ratio must be 0 to 1024, got {}", sampling_ratio);
    DOPPIO_ENFORCE(s.input(x).From(2).size() > 0,
                   "the images {} have no pixels", s.input(x));
    return {boxes, s.input(x)[1], bins[0], bins[1]};
  }

  // In the box's own precision, whose rounding decides the number of samples.
  template <class T>
  BoxAxis Along(const T* box, int axis) const {
    const T scale = spatial_scale, shift = aligned ? 0.5 : 0;
    const T start = box[1 - axis] * scale - shift;
    const T length = box[3 - axis] * scale - shift - start;
    const T size = (aligned ? length : std::max<T>(length, 1)) / bins[axis];
    return {start, size,
            sampling_ratio > 0 ? sampling_ratio
                               : std::max<double>(std::ceil(size), 0)};
  }
};

// The two pixels of each sample, for all the bins along one axis of a box.
class BinTaps {
 public:
  struct Tap {
    int64_t pixel;
    double weight;
  };

  // Samples whose number follows the box are at least half a pixel apart.
  BinTaps(int64_t n, int64_t bins, int64_t sampling_ratio)
      : n_(n),
        bins_(bins),
        most_(sampling_ratio > 0 ? sampling_ratio : 2 * n + 8),
        taps_(CheckedMul(bins, 2 * most_)),
        counts_(bins) {}

  // Leaves out the samples that are more than a pixel outside the image.
  void Find(const BoxAxis& axis) {
    for (int64_t bin = 0; bin < bins_; ++bin) {
      const double step = axis.bin_size / axis.samples;
      const double first =
          axis.samples > most_
              ? std::max(std::floor((-1 - axis.Sample(bin, 0)) / step), 0.0)
              : 0;
      Tap* const taps = &taps_[bin * 2 * most_];
      int64_t count = 0;
      for (int64_t k = 0; k < most_ && first + k < axis.samples; ++k) {
        double at = axis.Sample(bin, first + k);
        if (!(at >= -1 && at <= n_)) continue;
        at = std::clamp<double>(at, 0, n_ - 1);
        const auto below = static_cast<int64_t>(at);
        taps[count++] = {below, 1 - (at - below)};
        taps[count++] = {std::min(below + 1, n_ - 1), at - below};
      }
      counts_[bin] = count;
    }
  }

  std::span<const Tap> operator[](int64_t bin) const {
    return {&taps_[bin * 2 * most_], static_cast<size_t>(counts_[bin])};
  }

 private:
  int64_t n_, bins_, most_;
  Scratch<Tap> taps_;
  Scratch<int64_t> counts_;
};

// Calls add(offset in X, weight) for the terms whose sum is one bin of the
// plane that begins at x[plane].
template <class T, class Add>
void ForEachTerm(RoiArguments::Mode mode, std::span<const BinTaps::Tap> rows,
                 std::span<const BinTaps::Tap> columns, double samples, In<T> x,
                 int64_t plane, const Add& add) {
  const int64_t width = x.dim(3);
  const auto each = [&](const auto& visit) {
    for (const BinTaps::Tap& i : rows) {
      for (const BinTaps::Tap& j : columns)
        visit(plane + i.pixel * width + j.pixel, i.weight * j.weight);
    }
  };
  if (mode == RoiArguments::Mode::kAverage) {
    const double share = 1 / samples;
    return each([&](int64_t at, double weight) { add(at, weight * share); });
  }
  // A sample outside the image counts as 0.
  bool found = rows.size() * columns.size() < 4 * samples;
  double largest = 0;
  BinTaps::Tap best = {-1, 0};
  each([&](int64_t at, double weight) {
    const double term = weight * x[at];
    if (found && !(term > largest) && !std::isnan(term)) return;
    found = true;
    largest = term;
    best = {at, weight};
  });
  if (best.pixel >= 0) add(best.pixel, best.weight);
}

// Y is linear in `v`, given the terms that X selects. With `adjoint`, v is like
// Y and the result like X. Threads take channels, since boxes may overlap.
template <class T>
void AlignRois(const Context& ctx, const RoiArguments& roi, bool adjoint,
               In<T> v, In<T> x, In<T> boxes, Indices images, Out<T> result) {
  for (int64_t r = 0; r < images.size(); ++r) {
    DOPPIO_ENFORCE(images[r] >= 0 && images[r] < x.dim(0),
                   ErrorCode::kOutOfRange,
                   "the batch index {} is out of range for {} images",
                   images[r], x.dim(0));
  }
  if (adjoint) std::fill_n(result.data(), result.size(), 0);
  const int64_t channels = x.dim(1), bins = roi.bins[0] * roi.bins[1];
  const auto run = [&](int64_t begin, int64_t end) {
    BinTaps rows(x.dim(2), roi.bins[0], roi.sampling_ratio);
    BinTaps columns(x.dim(3), roi.bins[1], roi.sampling_ratio);
    for (int64_t r = 0; r < images.size(); ++r) {
      const BoxAxis down = roi.Along(&boxes[4 * r], 0),
                    across = roi.Along(&boxes[4 * r], 1);
      rows.Find(down);
      columns.Find(across);
      for (int64_t c = begin; c < end; ++c) {
        const int64_t plane = (images[r] * channels + c) * x.dim(2) * x.dim(3);
        int64_t bin = (r * channels + c) * bins;
        for (int64_t i = 0; i < roi.bins[0]; ++i) {
          for (int64_t j = 0; j < roi.bins[1]; ++j, ++bin) {
            double sum = 0;
            ForEachTerm(roi.mode, rows[i], columns[j],
                        down.samples * across.samples, x, plane,
                        [&](int64_t at, double weight) {
                          if (adjoint) {
                            result[at] += static_cast<T>(weight * v[bin]);
                          } else {
                            sum += weight * v[at];
                          }
                        });
            if (!adjoint) result[bin] = static_cast<T>(sum);
          }
        }
      }
    }
  };
  ParallelFor(ctx, channels, 16.0 * images.size() * bins, run);
}

struct RoiAlign {
  RoiArguments roi;

  void Describe(Schema& s) {
    s.Doc(
         "Cuts boxes out of images, and pools each to one size from bilinear "
         "samples. A sample more than a pixel outside its image is 0.")
        .Input("X", "[N, C, H, W]")
        .Output("Y", "[R, C, output_height, output_width]");
    roi.Describe(s);
  }

  void Prepare(Shapes& s) { s.SetOutput(0, roi.Plan(s, 0)); }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> boxes, Indices images,
           Out<T> y) const {
    AlignRois(ctx, roi, false, x, x, boxes, images, y);
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0,
        g.Op("RoiAlignGradient",
             {g.output_grad(0), g.input(0), g.input(1), g.input(2)}, g.args()));
  }

  // The sum of a sample's four weighted pixels, or their maximum.
  double SampleAt(const double* image, int64_t h, int64_t w, double i,
                  double j) const {
    if (i < -1 || i > h || j < -1 || j > w) return 0;
    i = std::clamp<double>(i, 0, h - 1);
    j = std::clamp<double>(j, 0, w - 1);
    double sum = 0, largest = -std::numeric_limits<double>::infinity();
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t row = static_cast<int64_t>(i) + corner / 2,
                    column = static_cast<int64_t>(j) + corner % 2;
      const double term =
          (1 - std::abs(i - row)) * (1 - std::abs(j - column)) *
          image[std::min(row, h - 1) * w + std::min(column, w - 1)];
      sum += term;
      largest = std::max(largest, term);
    }
    return roi.mode == RoiArguments::Mode::kMax ? largest : sum;
  }

  void Reference(In<double> x, In<double> boxes, Indices images,
                 Result<double> y) const {
    const int64_t channels = x.dim(1), h = x.dim(2), w = x.dim(3);
    const auto [height, width] = roi.bins;
    y.Resize({images.size(), channels, height, width});
    for (int64_t e = 0; e < y.size(); ++e) {
      const int64_t plane = e / (height * width), r = plane / channels;
      const BoxAxis down = roi.Along(&boxes[4 * r], 0),
                    across = roi.Along(&boxes[4 * r], 1);
      for (int i = 0; i < down.samples; ++i) {
        for (int j = 0; j < across.samples; ++j) {
          const double value = SampleAt(
              &x[(images[r] * channels + plane % channels) * h * w], h, w,
              down.Sample(e / width % height, i), across.Sample(e % width, j));
          if (roi.mode == RoiArguments::Mode::kAverage) {
            y[e] += value / (down.samples * across.samples);
          } else if (i + j == 0 || value > y[e]) {
            y[e] = value;
          }
        }
      }
    }
  }

  void Examples(Samples& s) const {
    const Sample image = Given({1, 1, 2, 3}, {1, 2, 4, 8, 16, 32});
    const Sample first = GivenIntegers({0});
    s.Add("on paper", {image, Given({1, 4}, {1, 0, 3, 2}), first},
          {{"output_width", 2}})
        .Gives({Given({1, 1, 1, 2}, {9, 18})});
    s.Add("vast box", {image, Given({1, 4}, {-60, -20, 40, 30}), first});
    for (const char* mode : {"avg", "max"}) {
      const int64_t boxes = s.Size(0, 4);
      s.Add(mode,
            {Uniform({2, s.Size(0, 3), s.Size(1, 6), s.Size(1, 6)}, -1, 2),
             Uniform({boxes, 4}, -4, 14), Integers({boxes}, 0, 2)},
            {{"mode", mode},
             {"output_height", s.Size(1, 3)},
             {"output_width", 2},
             {"sampling_ratio", s.Size(0, 2)},
             {"spatial_scale", 0.5},
             {"aligned", s.Size(0, 1)}});
    }
    s.Add("no such image", {image, Normal({1, 4}), GivenIntegers({1})})
        .Fails("out of range");
    s.Add("five numbers", {image, Normal({1, 5}), first})
        .Fails("rois must be [1, 4]");
  }
};

// Linear in its first input. The second derivative is its adjoint, which takes
// that input in X's shape to Y's.
struct RoiAlignGradient {
  bool to_images = true;
  RoiArguments roi;

  void Describe(Schema& s) {
    s.GradientOf(to_images ? "RoiAlign" : "RoiAlignGradient")
        .Input(to_images ? "dY" : "ddX")
        .Input("X", "", kNoGradient)
        .Output(to_images ? "dX" : "ddY");
    roi.Describe(s);
  }

  void Prepare(Shapes& s) {
    const Shape y = roi.Plan(s, 1);
    s.ExpectInput(0, to_images ? y : s.input(1));
    s.SetOutput(0, to_images ? s.input(1) : y);
  }

  template <class T>
  void Run(const Context& ctx, In<T> v, In<T> x, In<T> boxes, Indices images,
           Out<T> result) const {
    AlignRois(ctx, roi, to_images, v, x, boxes, images, result);
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0,
        g.Op(to_images ? "RoiAlignGradientGradient" : "RoiAlignGradient",
             {g.output_grad(0), g.input(1), g.input(2), g.input(3)}, g.args()));
  }
};

}  // namespace

void RegisterRoiAlign(Registry& r) {
  r.AddReal<RoiAlign>("RoiAlign");
  r.AddReal<RoiAlignGradient>("RoiAlignGradient");
  r.AddReal<RoiAlignGradient>("RoiAlignGradientGradient", {false});
}

}  // namespace doppio::vision
