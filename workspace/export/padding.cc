// Pad and PadImage, and their adjoints.

#include <algorithm>

#include "doppio/workspace/export/call.h"

namespace doppio::exporter {
namespace {

// For each end of every axis. `input` may stand in place of Pad's argument.
Ints PadsOf(Call& c, size_t input) {
  const bool is_image = c.type().starts_with("PadImage");
  Ints pads = is_image ? c.PerAxis("pad", 4, 0) : c.List("pads", input);
  if (is_image) {
    pads = {0, pads[0], pads[1], 0, 0, pads[2], pads[3], 0};
    if (!c.ChannelsLast()) std::ranges::rotate(pads, pads.end() - 1);
  }
  DOPPIO_ENFORCE(std::ssize(pads) == 2 * c[0]->rank(), "{} axes need {} pads",
                 c[0]->rank(), 2 * c[0]->rank());
  return pads;
}

// For each place on a padded axis, the one that it repeats.
Ref RepeatedPlaces(OnnxWriter& w, std::string_view mode, int64_t extent,
                   int64_t before, int64_t after) {
  const char* const place =
      mode == "edge" ? "min(max(at, 0), n - 1)"
      : mode == "reflect"
          ? "p = max(2 * n - 2, 1); t = fmod(abs(at), p); min(t, p - t)"
          : "s = max(-a, 0); k = max(n + min(b, 0) - s, 1); "
            "s + fmod(fmod(at - s, k) + k, k)";
  return Formula(fmt::format("i, n, a, b -> at = i - a; {}", place),
                 {Iota(w, w.Extent(extent, '+', w.Extent(before, '+', after))),
                  w.List({extent}), w.List({before}), w.List({after})});
}

Refs WritePad(Call& c) {
  Ref x = c[0];
  const int64_t rank = x->rank();
  const Ints pads = PadsOf(c, 1);
  const Ref given = c.w.Scalar(x->dtype, c.Float("value"));
  const std::string_view mode = c.Text("mode");
  if (mode == "constant")
    return {PadOrCut(x, pads, c.Optional(2) ? Reshape(c[2], {}) : given)};
  // Runtimes limit how far Pad mirrors or wraps, and differ in how it cuts. So
  // beyond what is safe, each axis is gathered.
  bool is_safe = true;
  for (int64_t i = 0; i < 2 * rank; ++i) {
    is_safe &= pads[i] == 0 ||
               (pads[i] > 0 && (mode == "edge" || pads[i] < x->dims[i % rank]));
  }
  if (is_safe) return {Pad(x, pads, nullptr, mode)};
  for (int64_t i = 0; i < rank; ++i) {
    if (pads[i] == 0 && pads[rank + i] == 0) continue;
    x = Gather(
        x, RepeatedPlaces(c.w, mode, x->dims[i], pads[i], pads[rank + i]), i);
  }
  return {x};
}

Refs WritePadGradient(Call& c) {
  c.Ignore("value");
  Ref dy = c[0];
  const int64_t rank = dy->rank();
  Ints pads = PadsOf(c, 2);
  const std::string_view mode = c.Text("mode");
  if (mode == "constant") {
    for (int64_t& pad : pads) pad = c.w.Extent(0, '-', pad);
    return {PadOrCut(dy, pads)};
  }
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t before = pads[i], after = pads[rank + i];
    if (before == 0 && after == 0) continue;
    const int64_t extent =
        c.w.Extent(dy->dims[i], '-', c.w.Extent(before, '+', after));
    dy = Ungather(dy, RepeatedPlaces(c.w, mode, extent, before, after), i,
                  extent);
  }
  return {dy};
}

constexpr Translation kPadding[] = {
    {"Pad PadImage", WritePad},
    {"PadGradient PadImageGradient", WritePadGradient},
};

}  // namespace

Translations PadTranslations() { return kPadding; }

}  // namespace doppio::exporter
