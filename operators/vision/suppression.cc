// Non-maximum suppression. The boxes are chosen into a list of a fixed length,
// which is then cut, so that only the cut waits for the data's shape.

#include <algorithm>
#include <cmath>
#include <vector>

#include "doppio/core/operator.h"

namespace doppio::vision {
namespace {

template <class T>
struct Box {
  Box() = default;
  Box(const T* numbers, bool centred) {
    for (int k = 0; k < 2; ++k) {
      const T a = numbers[k], b = numbers[2 + k];
      low[k] = centred ? a - b / 2 : std::min(a, b);
      high[k] = centred ? a + b / 2 : std::max(a, b);
    }
  }

  T Area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  // Whether the intersection is more than this share of the union.
  bool Overlaps(const Box& other, T share) const {
    T common = 1;
    for (int k = 0; k < 2; ++k) {
      const T side =
          std::min(high[k], other.high[k]) - std::max(low[k], other.low[k]);
      if (side <= 0) return false;
      common *= side;
    }
    return common / (Area() + other.Area() - common) > share;
  }

  T low[2], high[2];
};

struct Suppression {
  bool center_point_box = false;

  void DescribeSuppression(Schema& s) {
    s.Input("boxes", "[N, B, 4]: two opposite corners.", kNoGradient)
        .Input("scores", "[N, classes, B]", kNoGradient)
        .Input("limit", "The most boxes for each image and class.", kValue)
        .Input("iou_threshold",
               "A box is dropped if its intersection with a chosen one is more "
               "than this share of their union.",
               kNoGradient)
        .Input("score_threshold", "Only higher scores count.",
               kOptional | kNoGradient)
        .Arg("center_point_box", &center_point_box,
             "A box is its centre, and then its width and height.")
        .NoGradient("it gives indices");
  }

  template <class T>
  static bool Counts(T score, In<T> threshold) {
    return threshold.present() ? score > threshold[0] : !std::isnan(score);
  }

  // For references: the image, class and number of each box that is chosen.
  std::vector<int64_t> Choose(In<double> boxes, In<double> scores,
                              int64_t limit, double iou,
                              In<double> threshold) const {
    std::vector<int64_t> rows;
    const int64_t classes = scores.dim(1), n = scores.dim(2);
    for (int64_t list = 0; list < scores.dim(0) * classes; ++list) {
      const auto score = [&](int64_t i) { return scores[list * n + i]; };
      const auto box = [&](int64_t i) {
        return Box(&boxes[(list / classes * n + i) * 4], center_point_box);
      };
      std::vector<int64_t> left;
      for (int64_t i = 0; i < n; ++i) {
        if (Counts(score(i), threshold)) left.push_back(i);
      }
      for (int64_t taken = 0; taken < limit && !left.empty(); ++taken) {
        const int64_t best = std::ranges::max(left, {}, score);
        rows.insert(rows.end(), {list / classes, list % classes, best});
        std::erase_if(left, [&](int64_t i) {
          return i == best || box(i).Overlaps(box(best), iou);
        });
      }
    }
    return rows;
  }

  void Examples(Samples& s) const {
    const int64_t batch = s.Size(0, 2), n = s.Size(0, 40);
    const Sample boxes = Uniform({batch, n, 4}, 0, 4), iou = Given({}, {0.25});
    const Sample scores = Normal({batch, s.Size(0, 3), n});
    s.Add("corners", {boxes, scores, GivenIntegers({s.Size(0, 50)}), iou});
    s.Add("centres",
          {boxes, scores, GivenIntegers({5}), iou, Given({1}, {-0.5})},
          {{"center_point_box", 1}});
    s.Add("on paper", {Given({1, 3, 4}, {0, 0, 2, 2, 2, 3, 0, 0, 5, 5, 6, 6}),
                       Given({1, 1, 3}, {2, 3, 1}), GivenIntegers({2}), iou})
        .Gives({Given({2, 3}, {0, 0, 1, 0, 0, 2})});
    s.Add("too few scores",
          {Normal({1, 3, 4}), Normal({1, 1, 2}), GivenIntegers({1}), iou})
        .Fails("boxes must be [1, 2, 4]");
  }
};

struct ChooseBoxes : Suppression {
  int64_t most = 0;

  void Describe(Schema& s) {
    s.Doc("NonMaxSuppression with a fixed shape. That operator expands to it.")
        .Output("chosen",
                "int64 [N classes min(limit, B), 3]. The rows that are left "
                "over are -1.")
        .Output("count", "int64 [1]: the rows that are in use.");
    DescribeSuppression(s);
  }

  void Prepare(Shapes& s) {
    s.ExpectRank(1, 3);
    const Shape& scores = s.input(1);
    s.ExpectInput(0, {scores[0], scores[2], 4});
    for (const int i : {2, 3, 4}) s.ExpectSize(i, 1);
    most = std::clamp<int64_t>(s.ints(2)[0], 0, scores[2]);
    s.SetOutput(0, {scores.With(2, most).size(), 3});
    s.SetOutput(1, {1});
  }

  // Writes the rows of one image and class. The candidates are in a heap,
  // because few of them are looked at before the limit is reached.
  template <class T>
  void ChooseFrom(int64_t list, In<T> boxes, In<T> scores, T iou,
                  In<T> threshold, int64_t* rows) const {
    const int64_t classes = scores.dim(1), n = scores.dim(2);
    const T* const score = &scores[list * n];
    const Scratch<int64_t> heap(n);
    const Scratch<Box<T>> chosen(most);
    int64_t left = 0;
    for (int64_t i = 0; i < n; ++i) {
      if (Counts(score[i], threshold)) heap[left++] = i;
    }
    const auto is_worse = [&](int64_t a, int64_t b) {
      return score[a] < score[b] || (score[a] == score[b] && a > b);
    };
    std::make_heap(heap.data(), heap.data() + left, is_worse);
    for (int64_t count = 0; count < most && left > 0; --left) {
      const int64_t best = heap[0];
      std::pop_heap(heap.data(), heap.data() + left, is_worse);
      const Box<T> box(&boxes[(list / classes * n + best) * 4],
                       center_point_box);
      if (std::any_of(chosen.data(), chosen.data() + count,
                      [&](const Box<T>& c) { return box.Overlaps(c, iou); }))
        continue;
      chosen[count++] = box;
      for (const int64_t number : {list / classes, list % classes, best})
        *rows++ = number;
    }
  }

  template <class T>
  void Run(const Context& ctx, In<T> boxes, In<T> scores, Indices /*limit*/,
           In<T> iou, In<T> threshold, Out<int64_t> chosen,
           Out<int64_t> count) const {
    count[0] = 0;
    if (chosen.size() == 0) return;
    int64_t *const rows = chosen.data(), *const end = rows + chosen.size();
    std::fill(rows, end, -1);
    ParallelFor(ctx, scores.dim(0) * scores.dim(1), 5.0 * scores.dim(2),
                [&](int64_t list, int64_t last) {
                  for (; list < last; ++list) {
                    ChooseFrom(list, boxes, scores, iou[0], threshold,
                               rows + list * most * 3);
                  }
                });
    int64_t* const used = std::remove(rows, end, -1);
    std::fill(used, end, -1);
    count[0] = (used - rows) / 3;
  }

  void Reference(In<double> boxes, In<double> scores, Indices limit,
                 In<double> iou, In<double> threshold, Result<int64_t> chosen,
                 Result<int64_t> count) const {
    std::vector<int64_t> rows =
        Choose(boxes, scores, limit[0], iou[0], threshold);
    count.Resize({1});
    count[0] = std::ssize(rows) / 3;
    chosen.Resize(
        {scores.dim(0) * scores.dim(1) * std::min(limit[0], scores.dim(2)), 3});
    rows.resize(chosen.size(), -1);
    std::ranges::copy(rows, chosen.data());
  }
};

struct NonMaxSuppression : Suppression {
  void Describe(Schema& s) {
    s.Doc(
         "For each image and class, takes boxes in the order of their scores, "
         "but none that overlaps one taken before. The earlier of equal scores "
         "comes first, and a NaN never counts.")
        .Output("chosen",
                "int64 [count, 3]: the image, the class and the box.");
    DescribeSuppression(s);
  }

  void Expand(Builder& b) const {
    const Values padded = b.Op("ChooseBoxes", b.inputs(), b.args(), 2);
    const Value count = padded[1];
    b.SetOutput(0,
                b.Op("Slice", {padded[0], b.Op("FillLike", {count}), count}));
  }

  void Reference(In<double> boxes, In<double> scores, Indices limit,
                 In<double> iou, In<double> threshold,
                 Result<int64_t> chosen) const {
    const std::vector<int64_t> rows =
        Choose(boxes, scores, limit[0], iou[0], threshold);
    chosen.Resize({std::ssize(rows) / 3, 3});
    std::ranges::copy(rows, chosen.data());
  }
};

}  // namespace

void RegisterSuppression(Registry& r) {
  r.AddReal<ChooseBoxes>("ChooseBoxes");
  r.AddReal<NonMaxSuppression>("NonMaxSuppression");
}

}  // namespace doppio::vision
