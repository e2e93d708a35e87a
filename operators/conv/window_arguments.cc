#include "doppio/operators/conv/window_arguments.h"

#include <algorithm>

namespace doppio::conv {
namespace {

enum LegacyPad { kNotSet, kValid, kSame, kCaffe };

// Caffe2 keeps these numbers in 32 bits. Products of two then fit in 64.
constexpr int64_t kMostOfArgument = INT32_MAX;

// The window without its extents of input and output, and the padding at the
// end of each axis.
struct Slide {
  Slide(const WindowArguments& args, const Shape& extents)
      : rank(extents.rank()), pads(args.pad.Resolve(rank, 0)) {
    DOPPIO_ENFORCE(args.legacy_pad >= kNotSet && args.legacy_pad <= kCaffe,
                   "legacy_pad is {}, but must be 0 to 3", args.legacy_pad);
    DOPPIO_ENFORCE((args.legacy_pad != kValid && args.legacy_pad != kSame) ||
                       !args.pad.given(),
                   "legacy_pad={} chooses the padding, so none may be given",
                   args.legacy_pad);
    DOPPIO_ENFORCE(extents.size() > 0, "the window {} is empty", extents);
    const auto strides = args.stride.Resolve(rank, 1),
               dilations = args.dilation.Resolve(rank, 1);
    for (int i = 0; i < rank; ++i) {
      axis(i) = {1, 1, extents[i], strides[i], dilations[i], pads[i]};
    }
  }

  kernels::WindowAxis& axis(int i) { return window.axes[3 - rank + i]; }
  int64_t reach(int i) {
    return CheckedAdd(CheckedMul(axis(i).kernel - 1, axis(i).dilation), 1);
  }

  Geometry Between(const Images& input, const Images& output) {
    window.batch = input.batch;
    window.channels = input.channels;
    return {window, input, output};
  }

  int rank;
  std::vector<int64_t> pads;
  kernels::Window window;
};

}  // namespace

std::string PerAxis::NameOfPart(int part) const {
  return fmt::format("{}_{}", name_, (both_ends_ ? "tlbr" : "hw")[part]);
}

void PerAxis::Describe(Schema& s, std::string_view doc) {
  constexpr const char* kParts[] = {"height", "width",  "top",
                                    "left",   "bottom", "right"};
  s.Arg(name_, &all_, doc)
      .Arg(name_ + "s", &each_,
           both_ends_
               ? "Instead, for the beginning of each axis, then the ends."
               : "Instead, for each axis.");
  for (int i = 0; i < num_parts(); ++i) {
    s.Arg(NameOfPart(i), &parts_[i],
          fmt::format("Instead, for the {}.", kParts[2 * both_ends_ + i]));
  }
}

bool PerAxis::given() const {
  return all_ || each_ || parts_ != decltype(parts_)();
}

std::vector<int64_t> PerAxis::Resolve(int rank, int64_t fallback) const {
  const size_t count = both_ends_ ? 2 * rank : rank;
  const bool in_parts = parts_ != decltype(parts_)();
  DOPPIO_ENFORCE(all_.has_value() + each_.has_value() + in_parts <= 1,
                 "only one of {0}, {0}s and {1} may be given", name_,
                 NameOfPart(0));
  std::vector<int64_t> values(count, all_.value_or(fallback));
  if (each_) values = *each_;
  if (in_parts) {
    values.clear();
    for (int i = 0; i < num_parts(); ++i) {
      DOPPIO_ENFORCE(parts_[i], "{} is missing from its set", NameOfPart(i));
      values.push_back(*parts_[i]);
    }
  }
  DOPPIO_ENFORCE(values.size() == count,
                 "{} has {} values, but images of {} axes need {}", name_,
                 values.size(), rank, count);
  for (const int64_t value : values) {
    DOPPIO_ENFORCE(value >= least_ && value <= kMostOfArgument,
                   "{} is {}, but must be from {} to {}", name_, value, least_,
                   kMostOfArgument);
  }
  return values;
}

int64_t Geometry::Source(int64_t position, int64_t tap) const {
  int64_t source = 0, scale = 1;
  for (int i = 2; i >= 0; --i) {
    const kernels::WindowAxis& axis = window.axes[i];
    const int64_t at = position % axis.out * axis.stride +
                       tap % axis.kernel * axis.dilation - axis.pad;
    if (at < 0 || at >= axis.in) return -1;
    source += at * scale;
    scale *= axis.in;
    position /= axis.out;
    tap /= axis.kernel;
  }
  return source;
}

void WindowArguments::Describe(Schema& s) {
  DescribeOrder(s, &order);
  kernel.Describe(s, "The window's extent on every axis.");
  stride.Describe(s, "The distance between windows; by default 1.");
  dilation.Describe(s, "The distance between taps; by default 1.");
  pad.Describe(s, "Padding on every side; by default 0.");
  s.Arg("legacy_pad", &legacy_pad,
        "1 pads nothing. 2 pads so that there are ceil(input / stride) "
        "outputs, more at the end if odd. 3 pads both ends like the beginning, "
        "and rounds the number of outputs up, as Caffe's pooling did.");
}

Images WindowArguments::ImagesOf(const Shape& x) const {
  const int axes = x.rank() - 2;
  DOPPIO_ENFORCE(rank == 0 ? axes >= 1 && axes <= 3 : axes == rank,
                 "X is {}, but must have {} axes", x,
                 rank == 0 ? "3 to 5" : std::to_string(rank + 2));
  return {x, order};
}

Geometry WindowArguments::Over(const Images& x, const Shape& extents,
                               int64_t output_channels) const {
  Slide slide(*this, extents);
  Shape outputs;
  for (int i = 0; i < slide.rank; ++i) {
    kernels::WindowAxis& axis = slide.axis(i);
    axis.in = x.extents[i];
    int64_t end_pad = slide.pads[legacy_pad == kCaffe ? i : slide.rank + i];
    if (legacy_pad == kSame) {
      // Negative if the stride leaves inputs over: the windows are centred.
      const int64_t total = slide.reach(i) - 1 - (axis.in - 1) % axis.stride;
      axis.pad = total / 2;
      end_pad = total - axis.pad;
    }
    const int64_t room =
        CheckedAdd(axis.in, CheckedAdd(axis.pad, end_pad)) - slide.reach(i);
    DOPPIO_ENFORCE(room >= 0,
                   "the window spans {} on axis {} of the image {}, which has "
                   "{} with its padding",
                   slide.reach(i), i, x.extents, room + slide.reach(i));
    axis.out = room / axis.stride + 1;
    if (legacy_pad == kCaffe && room % axis.stride != 0 &&
        (axis.pad == 0 || axis.Source(axis.out, 0) < axis.in)) {
      ++axis.out;
    }
    outputs = outputs.Append(axis.out);
  }
  return slide.Between(x, {x.batch, output_channels, outputs, order});
}

Geometry WindowArguments::Under(const Images& y, const Shape& extents,
                                int64_t input_channels,
                                const PerAxis& extra) const {
  DOPPIO_ENFORCE(legacy_pad == kNotSet || legacy_pad == kValid,
                 "legacy_pad is {}, but must be 0 or 1", legacy_pad);
  Slide slide(*this, extents);
  const auto extras = extra.Resolve(slide.rank, 0);
  Shape inputs;
  for (int i = 0; i < slide.rank; ++i) {
    kernels::WindowAxis& axis = slide.axis(i);
    axis.out = y.extents[i];
    DOPPIO_ENFORCE(axis.out > 0, "the image {} is empty", y.extents);
    const int64_t whole = CheckedAdd(CheckedMul(axis.out - 1, axis.stride),
                                     CheckedAdd(slide.reach(i), extras[i]));
    axis.in = whole - axis.pad - slide.pads[slide.rank + i];
    DOPPIO_ENFORCE(axis.in >= 0,
                   "the padding takes {} from axis {}, which has only {}",
                   whole - axis.in, i, whole);
    inputs = inputs.Append(axis.in);
  }
  return slide.Between({y.batch, input_channels, inputs, order}, y);
}

std::string Suffix(int rank) {
  return rank == 0 ? "" : fmt::format("{}D", rank);
}

Images SampleImages(Samples& s, int rank, int64_t channels, Order order) {
  Shape extents;
  for (int i = 0; i < rank; ++i) {
    extents = extents.Append(s.Size(5, rank == 3 ? 5 : 14 - 3 * rank));
  }
  return {s.Size(0, 3), channels, extents, order};
}

}  // namespace doppio::conv
