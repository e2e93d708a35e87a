// Sequences, and optional values.

#include "doppio/workspace/onnx/sequence.h"

#include <algorithm>

#include "doppio/workspace/onnx/source_node.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::onnx {
namespace {

RankedValue SequenceInput(SourceNode& n) {
  DOPPIO_ENFORCE(n.Input(0)->sequence, "input 0 must be a sequence");
  return n.Input(0);
}

RankedValue TensorInput(SourceNode& n, size_t i) {
  DOPPIO_ENFORCE(!n.Input(i)->sequence, "input {} must be a tensor", i);
  return n.Input(i);
}

template <class Form>
const Form* As(RankedValue list) {
  return std::get_if<Form>(&list->sequence->form);
}

void EnforceFitsList(const RankedType& list, RankedValue x) {
  DOPPIO_ENFORCE(x->dtype == list.dtype &&
                     (list.rank == Sequence::kNoRank || x->rank == list.rank),
                 "a sequence's tensors must have one type and one rank");
}

// 0, x[0], x[0] + x[1], ..., and the sum of all.
RankedValue BoundsOf(RankedValue sizes) {
  return Concat({Vector(sizes, {0}), Op("CumSum", {sizes}, {{"axis", 0}})}, 0);
}

RankedValue BoundsOf(const PackedList& list) {
  return BoundsOf(Reduce("ReduceProd", list.extents, {1}, false));
}

RankedValue LengthOf(RankedValue list) {
  if (const auto* items = As<RankedValues>(list))
    return Vector(list, {std::ssize(*items)});
  if (const auto* cut = As<CutTensor>(list))
    return Formula("n -> n - 1", {Extent(cut->bounds, 0)});
  return Extent(As<PackedList>(list)->extents, 0);
}

// Input i as a vector [1] from 0 to count - 1. It may count from the end of
// the list, and one out of range is an error.
RankedValue PlaceIn(SourceNode& n, size_t i, RankedValue length,
                    RankedValue count) {
  const RankedValue given = Cast(TensorInput(n, i), DType::kInt64);
  const RankedValue place =
      Formula("i, n -> i < -n ? i - n - 1 : i < 0 ? i + n : i",
              {Reshape(given, {Vector(given, {1})}), length});
  const RankedValue checked = Gather(Indices(count), place, 0);
  checked->size = 1;
  return checked;
}

RankedValue Next(RankedValue place) { return Formula("i -> i + 1", {place}); }

RankedValue Between(RankedValue x, int64_t axis, RankedValue bounds,
                    RankedValue place) {
  return Slice(x, axis, Gather(bounds, place, 0),
               Gather(bounds, Next(place), 0));
}

RankedValue PartOf(const CutTensor& cut, RankedValue place) {
  if (!cut.keeps_axis) return Gather(cut.whole, Squeeze(place, {0}), cut.axis);
  return Between(cut.whole, cut.axis, cut.bounds, place);
}

// The tensors one by one, or none unless their number is known.
std::optional<RankedValues> ItemsOf(RankedValue list) {
  if (const auto* items = As<RankedValues>(list)) return *items;
  const auto* cut = As<CutTensor>(list);
  if (!cut || cut->bounds->size < 0 ||
      cut->bounds->size > ImportedGraph::kSmall)
    return std::nullopt;
  RankedValues items;
  for (int64_t i = 0; i + 1 < cut->bounds->size; ++i)
    items.push_back(PartOf(*cut, Vector(list, {i})));
  return items;
}

RankedValue PaddedExtents(RankedValue x, const Ints& axes) {
  return Concat(
      {Extents(x, axes), Vector(x, Ints(Shape::kMaxRank - axes.size(), 1))}, 0);
}

PackedList PackedTensor(RankedValue x) {
  return {Flat(x), ExpandDims(PaddedExtents(x, Count(0, x->rank)), {0})};
}

PackedList Chained(const std::vector<PackedList>& lists) {
  RankedValues elements, extents;
  for (const PackedList& list : lists) {
    elements.push_back(list.elements);
    extents.push_back(list.extents);
  }
  return {Concat(elements, 0), Concat(extents, 0)};
}

// Parts between `bounds` lie one after another, each as [before, its length]
// rows. Gives the place of each row of the whole, as [before, total].
RankedValue RowsInParts(RankedValue bounds, RankedValue before) {
  const RankedValue total = Element(bounds, -1), places = Indices(total);
  const auto fill = [&](RankedValue count, int value) {
    return Op("Fill", {count, Scalar(count, value)});
  };
  // How many bounds lie at each place, and then at or before it.
  const RankedValue marks =
      Op("Scatter", {fill(Next(total), 0), bounds, fill(Extent(bounds, 0), 1)},
         {{"reduction", "add"}});
  const RankedValue next =
      Gather(Op("CumSum", {marks}, {{"axis", 0}}), places, 0);
  return Formula(
      "b, j, start, end, before -> before * start + b * (end - start) + j - "
      "start",
      {ExpandDims(Indices(before), {1}), places,
       Gather(bounds, Formula("i -> i - 1", {next}), 0),
       Gather(bounds, next, 0), before});
}

RankedValue ProductOfExtents(RankedValue x, int64_t begin, int64_t end) {
  RankedValues extents;
  for (const int64_t axis : Count(begin, end))
    extents.push_back(Extent(x, axis));
  return Product(x, extents);
}

PackedList PackedParts(const CutTensor& cut, RankedValue count) {
  const RankedValue x = cut.whole;
  RankedValue elements = x;
  if (cut.axis > 0) {
    const RankedValue rows =
        Flat(RowsInParts(cut.bounds, ProductOfExtents(x, 0, cut.axis)));
    const RankedValue sources =
        Op("Scatter", {rows, rows, Indices(Extent(rows, 0))}, {{"axis", 0}});
    elements = Gather(Reshape(x, {Extent(rows, 0),
                                  ProductOfExtents(x, cut.axis + 1, x->rank)}),
                      sources, 0);
  }
  Ints axes = Count(0, x->rank);
  if (!cut.keeps_axis) axes.erase(axes.begin() + cut.axis);
  const RankedValue parts = ExpandDims(Indices(count), {1});
  return {
      Flat(elements),
      Formula(
          "k, axis, extent, start, end -> k == axis ? end - start : extent",
          {Vector(x, Count(0, Shape::kMaxRank)),
           Vector(x, {cut.keeps_axis ? cut.axis : -1}), PaddedExtents(x, axes),
           Gather(cut.bounds, parts, 0), Gather(cut.bounds, Next(parts), 0)})};
}

// The tensors from `begin` up to `end`.
PackedList Sublist(const PackedList& list, RankedValue begin, RankedValue end) {
  const RankedValue bounds = BoundsOf(list);
  return {
      Slice(list.elements, 0, Gather(bounds, begin, 0), Gather(bounds, end, 0)),
      Slice(list.extents, 0, begin, end)};
}

RankedValue SequenceAt(SourceNode& n) {
  const RankedValue list = SequenceInput(n), length = LengthOf(list);
  const int rank = list->rank == Sequence::kNoRank
                       ? list->sequence->declared_rank
                       : list->rank;
  DOPPIO_ENFORCE(rank != Sequence::kNoRank,
                 "the rank of the sequence's tensors is not known here");
  const RankedValue place = PlaceIn(n, 1, length, length);
  if (const auto* cut = As<CutTensor>(list)) return PartOf(*cut, place);
  if (const auto* items = As<RankedValues>(list); items && place->is_constant())
    return (*items)[IntsOf(place)[0]];
  const PackedList packed = Packed(list);
  const RankedValue row = Squeeze(Gather(packed.extents, place, 0), {0});
  return Reshape(Between(packed.elements, 0, BoundsOf(packed), place),
                 Slice(row, 0, Vector(row, {0}), Vector(row, {rank})), rank);
}

// Inserts x, or erases if there is none. By default it does so at the end.
RankedValue Edited(SourceNode& n, RankedValue x, size_t position) {
  const RankedValue list = SequenceInput(n), length = LengthOf(list);
  if (x) EnforceFitsList(*list, x);
  const RankedType type = {list->dtype, x ? x->rank : list->rank};
  const bool appends = x && !n.Optional(position);
  const RankedValue place =
      appends ? length
      : n.Optional(position)
          ? PlaceIn(n, position, length, x ? Next(length) : length)
          : Gather(Indices(length), Vector(list, {-1}), 0);
  if (auto items = ItemsOf(list); items && place->is_constant()) {
    const auto at = items->begin() + IntsOf(place)[0];
    x ? items->insert(at, x) : items->erase(at);
    return n.graph().List(type, {*items});
  }
  const PackedList packed = Packed(list);
  if (appends) {
    return n.graph().List(type, {.form = Chained({packed, PackedTensor(x)}),
                                 .shorter = list,
                                 .appended = x});
  }
  std::vector<PackedList> parts = {Sublist(packed, Vector(list, {0}), place)};
  if (x) parts.push_back(PackedTensor(x));
  parts.push_back(Sublist(packed, x ? place : Next(place), length));
  return n.graph().List(type, {Chained(parts)});
}

RankedValue SplitToSequence(SourceNode& n) {
  const RankedValue x = TensorInput(n, 0);
  const int64_t axis = Axis(n.Int("axis", 0), x->rank);
  const RankedValue sizes =
      n.Optional(1) ? Cast(TensorInput(n, 1), DType::kInt64) : Vector(x, {1});
  EnforceRank(sizes, 0, 1);
  // The standard ignores keepdims if there is a split. But PyTorch writes
  // unbind with a split of 1, and ONNX Runtime drops the axis then.
  const bool takes_ones =
      !n.Optional(1) || (sizes->rank == 0 && n.KnownElement(1) == 1);
  const bool keeps_axis = n.Int("keepdims", 1) || !takes_ones;
  RankedValue bounds = nullptr;
  if (n.Optional(1) && sizes->rank == 1) {
    bounds = BoundsOf(sizes);
  } else {
    const RankedValue extent = Extent(x, axis);
    bounds = Concat({Range(Scalar(extent, 0), extent, sizes), extent}, 0);
  }
  return n.graph().List({x->dtype, x->rank - !keeps_axis},
                        {CutTensor{x, bounds, axis, keeps_axis}});
}

// Tensor p lies in the elements as [before, length p, after].
RankedValue ConcatPacked(const PackedList& list, int rank, int64_t axis) {
  const RankedValue first = Gather(list.extents, Scalar(list.extents, 0), 0);
  RankedValues shape;
  for (int i = 0; i < rank; ++i) shape.push_back(Element(first, i));
  const RankedValue before =
                        Product(first, {shape.begin(), shape.begin() + axis}),
                    after =
                        Product(first, {shape.begin() + axis + 1, shape.end()});
  const RankedValue bounds =
      BoundsOf(Gather(list.extents, Scalar(first, axis), 1));
  shape[axis] = Element(bounds, -1);
  if (axis == 0) return Reshape(list.elements, shape);
  const RankedValue table =
      Reshape(list.elements, {Product(first, {before, shape[axis]}), after});
  return Reshape(Gather(table, RowsInParts(bounds, before), 0), shape);
}

RankedValue ConcatFromSequence(SourceNode& n) {
  const RankedValue list = SequenceInput(n);
  const bool stacks = n.Int("new_axis", 0);
  DOPPIO_ENFORCE(list->rank != Sequence::kNoRank, "the sequence is empty");
  const int64_t axis = Axis(n.Int("axis"), list->rank + stacks);
  if (const auto* cut = As<CutTensor>(list); cut && cut->keeps_axis != stacks) {
    if (stacks || axis == cut->axis)
      return MoveAxis(cut->whole, cut->axis, axis);
  }
  if (stacks && list->sequence->stacked)
    return MoveAxis(list->sequence->stacked, 0, axis);
  if (auto items = ItemsOf(list)) {
    DOPPIO_ENFORCE(!items->empty(), "the sequence is empty");
    for (RankedValue& x : *items) x = stacks ? ExpandDims(x, {axis}) : x;
    return Concat(*items, axis);
  }
  const PackedList packed = Packed(list);
  if (!stacks) return ConcatPacked(packed, list->rank, axis);
  const RankedValue first =
      Gather(packed.extents, Scalar(packed.extents, 0), 0);
  RankedValues shape = {LengthOf(list)};
  for (int i = 0; i < list->rank; ++i) shape.push_back(Element(first, i));
  return MoveAxis(Reshape(packed.elements, shape), 0, axis);
}

}  // namespace

PackedList Packed(RankedValue sequence) {
  if (const auto* packed = As<PackedList>(sequence)) return *packed;
  const std::optional<RankedValues> items = ItemsOf(sequence);
  if (!items) return PackedParts(*As<CutTensor>(sequence), LengthOf(sequence));
  ImportedGraph& graph = *sequence->graph;
  if (items->empty()) {
    return {graph.Constant(Tensor(sequence->dtype, {0})),
            graph.Constant(Tensor(DType::kInt64, {0, Shape::kMaxRank}))};
  }
  std::vector<PackedList> parts;
  for (const RankedValue x : *items) parts.push_back(PackedTensor(x));
  return Chained(parts);
}

RankedValue WithRows(RankedValue list, RankedValue initial, RankedValue rows) {
  const auto* items = As<RankedValues>(initial);
  if (!items) return list;
  RankedValues parts;
  for (const RankedValue x : *items) parts.push_back(ExpandDims(x, {0}));
  if (!items->empty()) {
    // After no steps, a loop may not know the shape of its rows.
    const RankedValue row = Extents(items->front(), Count(0, list->rank));
    rows = Reshape(Cast(rows, list->dtype), {Extent(rows, 0), row});
  }
  parts.push_back(rows);
  return list->graph->List(
      *list, {.form = list->sequence->form, .stacked = Concat(parts, 0)});
}

void AddSequences(Translations& table) {
  const auto add =
      [&](std::string_view type,
          const std::function<RankedValue(SourceNode&)>& translation) {
        table.AddExact(type, translation);
        table.Allow(Translations::kSequences, {type});
      };
  add("ConcatFromSequence", ConcatFromSequence);
  add("SequenceAt", SequenceAt);
  add("SequenceConstruct", [](SourceNode& n) {
    for (size_t i = 0; i < n.num_inputs(); ++i)
      EnforceFitsList(*n.Input(0), TensorInput(n, i));
    return n.graph().List({n.Input(0)->dtype, n.Input(0)->rank}, {n.Inputs()});
  });
  add("SequenceEmpty", [](SourceNode& n) {
    return n.graph().List({ElementType(n.Int("dtype", 1)), Sequence::kNoRank},
                          {});
  });
  add("SequenceErase", [](SourceNode& n) { return Edited(n, nullptr, 1); });
  add("SequenceInsert",
      [](SourceNode& n) { return Edited(n, TensorInput(n, 1), 2); });
  add("SequenceLength",
      [](SourceNode& n) { return Squeeze(LengthOf(SequenceInput(n)), {0}); });
  add("SplitToSequence", SplitToSequence);
  // An optional value that is there stands for itself.
  for (const char* type : {"Optional", "OptionalGetElement"}) {
    add(type, [](SourceNode& n) {
      n.Ignore("type");
      return n.Input(0);
    });
  }
  add("OptionalHasElement", [](SourceNode& n) {
    return n.graph().Constant(Tensor::Scalar(n.Optional(0) != nullptr));
  });
}

}  // namespace doppio::onnx
