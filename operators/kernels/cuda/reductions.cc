#include "doppio/operators/kernels/cuda/bodies/reductions.h"

#include <algorithm>
#include <bit>

#include "doppio/operators/kernels/cuda/element_types.h"
#include "doppio/operators/kernels/cuda/queue.h"

namespace doppio::kernels::cuda {
namespace {

class Reductions final : public ReductionKernels {
 public:
  using Pass = ReductionPlan::Pass;

  explicit Reductions(Queue& queue) : queue_(queue) {}

  void Reduce(const ReductionPlan& plan, Reducer reducer, DType type,
              const void* x, void* y, bool average, bool root) override {
    if (plan.results == 0) return;
    const int64_t divisor = average ? std::max<int64_t>(plan.terms, 1) : 1;
    VisitParts(type, [&]<class T>(T) {
      ReduceFrom<T>(plan, 0, PassOf(plan, 0, type),
                    {{},
                     reducer,
                     static_cast<const T*>(x),
                     static_cast<T*>(y),
                     static_cast<T>(divisor),
                     root},
                    type);
    });
  }

  void FindExtremes(const Pass& pass, bool largest, DType type, const void* x,
                    int64_t* positions) override {
    VisitParts(type, [&]<class T>(T) {
      Launch<typename FindExtreme<T>::Candidate>(
          pass, FindExtreme<T>{TilesOf(pass, pass.length), largest,
                               static_cast<const T*>(x), positions});
    });
  }

  void Spread(const ReductionPlan& plan, DType type, const void* y, void* x,
              bool average) override {
    if (plan.results == 0 || plan.terms == 0) return;
    SpreadTo(plan, 0, type, y, x, average ? plan.terms : 1);
  }

 private:
  // Short runs keep the rounding of a sum small.
  static constexpr int64_t kLongestRun = 64;

  static Pass PassOf(const ReductionPlan& plan, int i, DType type) {
    Pass pass = plan.passes[i];
    if (IsComplex(type)) pass.inner *= 2;
    return pass;
  }

  // No slot takes more than `longest_run` rows.
  static ColumnTiles TilesOf(const Pass& pass, int64_t longest_run) {
    // Runs are as short as it takes to give every thread of a large GPU work,
    // but not so short that folding the slots takes most of the time.
    constexpr int64_t kThreadsOfGpu = 1 << 18, kShortestRun = 4;
    const auto round_up = [](int64_t n) {
      return static_cast<int64_t>(std::bit_ceil<uint64_t>(n));
    };
    const int64_t run =
        std::clamp(pass.outer * pass.length * pass.inner / kThreadsOfGpu,
                   kShortestRun, kLongestRun);
    const int64_t width = round_up(std::min<int64_t>(pass.inner, kWarp));
    // A warp reads a row of its own, however short, or else several of them.
    const int64_t least_depth = std::min(round_up(pass.length), 8 / width);
    const int64_t depth =
        std::min(std::max(round_up(CeilDiv(pass.length, run)), least_depth),
                 ColumnTiles::kMostSlots / width);
    const int64_t stretch = depth * longest_run;
    return {pass.length,
            pass.inner,
            stretch,
            std::max<int64_t>(CeilDiv(pass.length, stretch), 1),
            CeilDiv(pass.inner, width),
            width,
            static_cast<int>(depth)};
  }

  template <class Slot, class Body>
  void Launch(const Pass& pass, const Body& body) {
    const ColumnTiles& tiles = body.tiles;
    const int64_t slots = tiles.width * tiles.depth;
    queue_.ForTeams(pass.outer * tiles.parts * tiles.across, slots, body,
                    slots * sizeof(Slot));
  }

  // Does `pass`, which is what is left of the i-th, and those after it. Of
  // `whole`, all is given but the tiles.
  template <class T>
  void ReduceFrom(const ReductionPlan& plan, int i, const Pass& pass,
                  ReduceTile<T> whole, DType type) {
    whole.tiles = TilesOf(pass, kLongestRun);
    const int64_t parts = whole.tiles.parts;
    if (parts == 1 && i + 1 == plan.count) return Launch<T>(pass, whole);
    const DeviceScratch<T> partial(&queue_, pass.outer * parts * pass.inner);
    Launch<T>(pass, ReduceTile<T>{whole.tiles, whole.reducer, whole.x,
                                  partial.data(), 1, false});
    whole.reducer = Combiner(whole.reducer);
    whole.x = partial.data();
    if (parts > 1) {
      ReduceFrom(plan, i, {pass.outer, parts, pass.inner}, whole, type);
    } else {
      ReduceFrom(plan, i + 1, PassOf(plan, i + 1, type), whole, type);
    }
  }

  // Gives `x` what the i-th pass would read.
  void SpreadTo(const ReductionPlan& plan, int i, DType type, const void* y,
                void* x, int64_t divisor) {
    const Pass pass = PassOf(plan, i, type);
    const bool last = i + 1 == plan.count;
    VisitRealParts(type, [&]<class T>(T) {
      const DeviceScratch<T> between(&queue_,
                                     last ? 0 : pass.outer * pass.inner);
      if (!last) SpreadTo(plan, i + 1, type, y, between.data(), 1);
      queue_.ForEach(
          pass.outer * pass.length * pass.inner,
          SpreadElement<T>{pass.length, pass.inner,
                           last ? static_cast<const T*>(y) : between.data(),
                           static_cast<T*>(x), static_cast<T>(divisor)});
    });
  }

  Queue& queue_;
};

}  // namespace

void AddReductionKernels(Queue& queue) {
  queue.Set<ReductionKernels>(std::make_shared<Reductions>(queue));
}

}  // namespace doppio::kernels::cuda
