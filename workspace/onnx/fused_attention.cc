// The forms of attention in ONNX Runtime's domain.

#include <algorithm>
#include <cmath>

#include "doppio/workspace/onnx/heads.h"

namespace doppio::onnx {
namespace {

// Queries, keys and values.
struct Qkv {
  RankedValue q, k, v;
};

void EnforceZero(SourceNode& n, std::string_view attribute) {
  DOPPIO_ENFORCE(n.Int(attribute, 0) == 0, "{} must be 0", attribute);
}

// A scale of 0 stands for the default.
Arguments ScaleArgument(SourceNode& n) {
  const double scale = n.Float("scale", 0);
  return scale == 0 ? Arguments() : Arguments{{"scale", scale}};
}

// Cuts the last axis in three, given the first two widths.
Qkv CutInThree(RankedValue x, RankedValue q_width, RankedValue k_width) {
  const int last = x->rank - 1;
  const RankedValue both = Elementwise("Add", {q_width, k_width});
  return {Slice(x, last, Vector(x, {0}), q_width),
          Slice(x, last, q_width, both), Slice(x, last, both, Extent(x, last))};
}

// One of the tensors in [batch, position, head, tensor, feature], as
// [batch, position, heads * feature].
RankedValue PackedPart(RankedValue x, int64_t which) {
  return Reshape(
      Gather(x, Vector(x, {which}), 3),
      {Extents(x, {0, 1}), Product(x, {Extent(x, 2), Extent(x, 4)})});
}

// A vector has the end of each sequence's keys, and then perhaps each start.
RankedValue KeysBetween(RankedValue bounds, RankedValue k) {
  const RankedValue batch = Extent(k, 0), keys = Extent(k, 2),
                    zero = Vector(k, {0});
  const RankedValue rows =
      InRange(Formula("n, batch -> n == 0 ? 1 : n / max(batch, 1)",
                      {Extent(bounds, 0), batch}),
              Vector(k, {1}), Vector(k, {2}),
              "the number of bounds that the mask has for each sequence");
  const RankedValue table =
      Lengthened(Reshape(InRange(bounds, zero, keys, "a bound in the mask"),
                         {rows, batch}),
                 0, Vector(k, {1}), Scalar(zero, 0));
  const auto row = [&](int i) {
    return PerSequence(Gather(table, Scalar(zero, i), 0));
  };
  return Holds("key, end, start -> key < end && key >= start",
               {Indices(keys), row(0), row(1)});
}

// Padding only lowers a score, so a query that sees nothing else attends to it.
RankedValue PaddingBias(SourceNode& n, RankedValue given, RankedValue k) {
  const double filter = n.Float("mask_filter_value", -10000);
  if (!given) return nullptr;
  EnforceRank(given, 1, 3);
  const RankedValue seen =
      given->rank == 1
          ? KeysBetween(given, k)
          : ExpandDims(Holds("mask -> mask > 0", {Cast(given, DType::kInt32)}),
                       Count(1, 5 - given->rank));
  return Where(seen, Scalar(k, 0), Scalar(k, filter));
}

struct CacheAndMasks {
  RankedValue past_key, past_value, padding, bias;
};

// What Attention and MultiHeadAttention do once x is by head. Gives the result,
// and the keys and values with those of the cache.
RankedValues AttendWithCache(SourceNode& n, const Qkv& x,
                             const CacheAndMasks& given) {
  DOPPIO_ENFORCE(!given.past_key == !given.past_value,
                 "past_key and past_value must be given together");
  const RankedValue k = AfterCache(given.past_key, x.k),
                    v = AfterCache(given.past_value, x.v);
  RankedValue mask = BothMasks(PaddingBias(n, given.padding, k), given.bias);
  if (n.Int("unidirectional", 0)) {
    // The last query sees all keys, even where new ones outnumber the queries.
    const RankedValue queries = Extent(x.q, 2);
    const RankedValue past = Formula(
        "query, queries, keys, past -> query == queries - 1 ? keys : past",
        {Along(Indices(queries), 0, 2), queries, Extent(k, 2),
         given.past_key ? Extent(given.past_key, 2) : Vector(k, {0})});
    mask = BothMasks(mask, CausalMask(x.q, k, past));
  }
  return {JoinHeads(Attend(x.q, k, v, mask, ScaleArgument(n))[0]), k, v};
}

// Self-attention, together with the projection of its input.
RankedValues ProjectedAttention(SourceNode& n) {
  EnforceZero(n, "past_present_share_buffer");
  EnforceZero(n, "do_rotary");
  n.Ignore("rotary_embedding_dim");
  EnforceRank(n.Input(0), 3, 3);
  EnforceRank(n.Input(1), 2, 2);
  const RankedValue all = Op("Dense", {n.Input(0), n.Input(1), n.Optional(2)});
  const Ints widths = n.IntList("qkv_hidden_sizes");
  DOPPIO_ENFORCE(
      widths.empty() || (widths.size() == 3 && widths[0] == widths[1] &&
                         std::ranges::min(widths) > 0),
      "qkv_hidden_sizes must be three positive numbers, the first "
      "two of them equal");
  const RankedValue width = widths.empty()
                                ? Formula("n -> n / 3", {Extent(n.Input(1), 1)})
                                : Vector(all, {widths[0]});
  const auto [q, k, v] = CutInThree(all, width, width);
  const RankedValue heads = HeadCount(n, "num_heads"), past = n.Optional(4);
  if (past) EnforceRank(past, 5, 5);
  const auto cached = [&](int i) {
    return past ? Gather(past, Scalar(heads, i), 0) : nullptr;
  };
  const RankedValues y = AttendWithCache(
      n, {SplitHeads(q, heads), SplitHeads(k, heads), SplitHeads(v, heads)},
      {cached(0), cached(1), n.Optional(3), n.Optional(5)});
  if (!n.Wants(1)) return {y[0]};
  return {y[0], Concat({ExpandDims(y[1], {0}), ExpandDims(y[2], {0})}, 0)};
}

Qkv MultiHeadInputs(SourceNode& n) {
  const RankedValue q = n.Input(0);
  if (q->rank == 5)
    return {PackedPart(q, 0), PackedPart(q, 1), PackedPart(q, 2)};
  EnforceRank(q, 3, 3);
  const RankedValue k = n.Input(1);
  if (k->rank == 5) return {q, PackedPart(k, 0), PackedPart(k, 1)};
  EnforceRank(k, 3, 4);
  EnforceRank(n.Input(2), k->rank, k->rank);
  return {q, k, n.Input(2)};
}

RankedValues MultiHeadAttention(SourceNode& n) {
  const Qkv x = MultiHeadInputs(n);
  Qkv bias = {};
  if (n.Optional(3)) {
    EnforceRank(n.Input(3), 1, 1);
    bias = CutInThree(n.Input(3), Extent(x.q, 2), Extent(x.q, 2));
  }
  const RankedValue heads = HeadCount(n, "num_heads");
  // What is by head already comes from a cache, and has had its bias.
  const auto by_head = [&](RankedValue part, RankedValue shift) {
    if (part->rank == 4) return part;
    return SplitHeads(shift ? Elementwise("Add", {part, shift}) : part, heads);
  };
  return AttendWithCache(
      n, {by_head(x.q, bias.q), by_head(x.k, bias.k), by_head(x.v, bias.v)},
      {n.Optional(6), n.Optional(7), n.Optional(4), n.Optional(5)});
}

// GroupQueryAttention's cache may have room to spare, and each sequence fills
// its own length of it.
class RaggedCache {
 public:
  RaggedCache(SourceNode& n, RankedValue q) : queries_(Extent(q, 2)) {
    DOPPIO_ENFORCE(!n.Optional(3) == !n.Optional(4),
                   "past_key and past_value must be given together");
    if (n.Optional(3)) EnforceRank(n.Input(3), 4, 4);
    room_ = n.Optional(3) ? Extent(n.Input(3), 2) : Vector(q, {0});
    total_ =
        InRange(Reshape(n.Input(6), {Vector(q, {1})}), queries_,
                Elementwise("Add", {room_, queries_}), "total_sequence_length");
    // Only a first prompt, which is as long as the total, may be padded.
    last_ = InRange(
        Reshape(n.Input(5), {Extent(q, 0)}),
        Formula("total, n -> total == n ? 0 : n - 1", {total_, queries_}),
        Formula("total -> total - 1", {total_}), "seqlens_k");
    past_ = Formula("last, n -> max(last + 1 - n, 0)", {last_, queries_});
  }

  RankedValue total() const { return total_; }

  // [batch, query]
  RankedValue Positions() const {
    return Elementwise("Add", {Along(past_, 0, 2), Indices(queries_)});
  }

  // Each sequence's part of `past`, then x, then zeros.
  RankedValue Updated(RankedValue past, RankedValue x) const {
    if (!past) return x;
    const RankedValue rows =
        AfterCache(past, Lengthened(x, 2, Vector(x, {1}), Scalar(x, 0)));
    const RankedValue length = Elementwise("Max", {room_, total_});
    const RankedValue sources =
        Formula("i, past, room, n -> i < past ? i : room + min(i - past, n)",
                {Indices(length), Along(past_, 0, 3), room_, queries_});
    const RankedValue for_each_head =
        Op("Expand", {sources, Concat({Extents(x, {0, 1}), length}, 0)});
    return Op("Gather", {rows, for_each_head},
              {{"axis", 2}, {"match_outer", 1}});
  }

  // A query sees at most `window` keys, the last of which is its own.
  RankedValue Mask(int64_t window) const {
    return Holds(
        "query, key, last, window -> "
        "key <= min(query, last) && (window < 0 || query - key < window)",
        {ExpandDims(Positions(), {1, 3}), Indices(total_), PerSequence(last_),
         Vector(total_, {window})});
  }

 private:
  RankedValue queries_, room_, total_;
  // For each sequence: the place of its last key, and the number of old keys.
  RankedValue last_, past_;
};

Qkv GroupedInputs(SourceNode& n) {
  const RankedValue heads = HeadCount(n, "num_heads"),
                    key_heads = HeadCount(n, "kv_num_heads");
  DOPPIO_ENFORCE(n.Int("num_heads") % n.Int("kv_num_heads") == 0,
                 "num_heads must be a multiple of kv_num_heads");
  Qkv x = {n.Input(0), n.Optional(1), n.Optional(2)};
  EnforceRank(x.q, 3, 3);
  DOPPIO_ENFORCE(!x.k == !x.v, "key and value must be given together");
  if (!x.k) {
    const RankedValue features = Formula("n, q, k -> n / (q + 2 * k)",
                                         {Extent(x.q, 2), heads, key_heads});
    x = CutInThree(x.q, Product(x.q, {heads, features}),
                   Product(x.q, {key_heads, features}));
  }
  return {SplitHeads(x.q, heads), SplitHeads(x.k, key_heads),
          SplitHeads(x.v, key_heads)};
}

// A sink is one more key and value, of zeros, with a given score for each head.
void AddSink(RankedValue score, Qkv& x, RankedValue& mask) {
  const RankedValue zero = Scalar(x.q, 0), one = Vector(x.q, {1});
  const RankedValue shape =
      Concat({Extents(x.q, {0, 1, 2}), Extent(x.k, 2)}, 0);
  mask =
      Lengthened(Op("Expand", {BothMasks(mask, zero), shape}), 3, one, score);
  x.k = Lengthened(x.k, 2, one, zero);
  x.v = Lengthened(x.v, 2, one, zero);
}

RankedValues GroupQueryAttention(SourceNode& n) {
  EnforceZero(n, "qk_output");
  Qkv x = GroupedInputs(n);
  const RaggedCache cache(n, x.q);
  const bool interleaved = n.Int("rotary_interleaved", 0);
  for (const size_t i : {7, 8, 9}) n.Optional(i);
  if (n.Int("do_rotary", 0)) {
    const RankedValue positions =
        n.Optional(9) ? n.Input(9) : cache.Positions();
    const RankedValue cos = TableRows(n.Input(7), positions),
                      sin = TableRows(n.Input(8), positions);
    for (RankedValue* part : {&x.q, &x.k})
      *part = Rotated(*part, cos, sin, Extent(n.Input(7), 1), interleaved);
  }
  const RankedValue keys = cache.Updated(n.Optional(3), x.k),
                    values = cache.Updated(n.Optional(4), x.v);
  const RankedValue zero = Vector(keys, {0});
  x.k = Slice(keys, 2, zero, cache.total());
  x.v = Slice(values, 2, zero, cache.total());

  const int64_t window = n.Int("local_window_size", -1);
  DOPPIO_ENFORCE(window == -1 || window > 0,
                 "local_window_size must be positive or -1, got {}", window);
  RankedValue mask = cache.Mask(window);
  if (const RankedValue bias = n.Optional(10)) {
    EnforceRank(bias, 4, 4);
    mask = BothMasks(mask, Slice(bias, 3, zero, cache.total()));
  }
  const bool is_smooth = n.Int("smooth_softmax", 0) == 1;
  if (const RankedValue sink = n.Optional(11)) {
    EnforceRank(sink, 1, 1);
    AddSink(Along(sink, 0, 3), x, mask);
  } else if (is_smooth) {
    AddSink(Scalar(x.q, 0), x, mask);
  }
  Arguments args = ScaleArgument(n);
  if (n.Float("softcap", 0) > 0) args.Set({"softcap", n.Float("softcap")});
  return {JoinHeads(Attend(x.q, x.k, x.v, mask, args)[0]), keys, values};
}

RankedValue RotaryFromTables(SourceNode& n) {
  EnforceZero(n, "is_packed_batching");
  DOPPIO_ENFORCE(n.Float("scale", 1) == 1, "scale must be 1");
  RankedValue x = n.Input(0), positions = n.Input(1);
  EnforceRank(x, 3, 4);
  EnforceRank(positions, 0, 2);
  EnforceRank(n.Input(2), 2, 2);
  const int64_t given = n.Int("rotary_embedding_dim", 0);
  DOPPIO_ENFORCE(given >= 0 && given % 2 == 0,
                 "rotary_embedding_dim must be even, got {}", given);
  const RankedValue pairs =
      given > 0 ? Vector(x, {given / 2}) : Extent(n.Input(2), 1);
  const bool counts_heads = n.Int("num_heads", 0) != 0 || given > 0;
  if (x->rank == 3) {
    x = SplitHeads(x, counts_heads ? HeadCount(n, "num_heads")
                                   : Formula("n, pairs -> n / (2 * pairs)",
                                             {Extent(x, 2), pairs}));
  }
  if (positions->rank < 2) {  // That of the first token.
    const RankedValue one = Vector(x, {1});
    positions =
        Elementwise("Add", {Reshape(Cast(positions, DType::kInt64), {one, one}),
                            Indices(Extent(x, 2))});
  }
  const RankedValue y =
      Rotated(x, TableRows(n.Input(2), positions),
              TableRows(n.Input(3), positions), pairs, n.Int("interleaved", 0));
  return n.Input(0)->rank == 3 ? JoinHeads(y) : y;
}

}  // namespace

void AddFusedAttention(Translations& table) {
  table.Add("com.microsoft.Attention", ProjectedAttention);
  table.Add("com.microsoft.GroupQueryAttention", GroupQueryAttention);
  table.Add("com.microsoft.MultiHeadAttention", MultiHeadAttention);
  table.Add("com.microsoft.RotaryEmbedding", RotaryFromTables);
}

}  // namespace doppio::onnx
