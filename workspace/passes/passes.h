// The rewrites that make a graph faster. Each gives the same results, up to
// rounding.

#ifndef DOPPIO_WORKSPACE_PASSES_PASSES_H_
#define DOPPIO_WORKSPACE_PASSES_PASSES_H_

#include <string_view>

#include "doppio/workspace/passes/rewriter.h"

namespace doppio::passes {

// Drops each node that repeats an earlier one, unless it writes one of
// `results` or too many earlier values would have to be kept. It needs no
// types, so it comes before inference. No node may work on whole blobs.
void MergeCommonSubexpressions(Graph& graph, const Values& results);

// Moves what does not depend on the step out of each Scan. It too comes before
// inference.
void LiftLoopInvariants(Graph& graph);

// Does the product of each row that a Scan reads as one product, before it.
void LiftRowProducts(Rewriter& graph);

// Readers of a view that changes nothing read what it views, and each other
// view gets a node of its own.
void SimplifyViews(Rewriter& graph);

// Each makes one operator of a layer that the net spells out, on a CPU.
void RecognizeNormalizations(Rewriter& graph);
void RecognizeRotations(Rewriter& graph);
void RecognizeAttention(Rewriter& graph);

// Picks rows of a table in place of multiplying it by one-hot vectors.
void RecognizeLookups(Rewriter& graph);

// Does in integers the products and convolutions of quantised values.
void FuseQuantized(Rewriter& graph);

// Merges a Mul or an Add along the channels into the scaling before it. Nets
// that come from Caffe follow each batch normalisation with both.
void MergeChannelScalings(Rewriter& graph);

// Keeps images with their channels last from one operator to the next.
void MoveChannelsLast(Rewriter& graph);

// Moves transposes into their neighbours.
void AbsorbTransposes(Rewriter& graph);

// Computes a formula again for its late readers, if what it is made from is
// kept until then anyway.
void RematerializeFormulas(Rewriter& graph);

// Moves a bias, a scaling, a residual sum or an activation into the operator
// before it.
void FuseEpilogues(Rewriter& graph);

// Moves a Formula into the one that alone reads its results.
void FuseFormulas(Rewriter& graph);

// Makes one operator of the fully connected layers that read one value.
void MergeSiblings(Rewriter& graph);

// Moves a Formula of one operator's result and of numbers into that operator.
void FuseActivations(Rewriter& graph);

struct Pass {
  std::string_view name;
  void (*run)(Rewriter&);
};

// In the order in which they run.
inline constexpr Pass kPasses[] = {{"row products", LiftRowProducts},
                                   {"views", SimplifyViews},
                                   {"normalizations", RecognizeNormalizations},
                                   {"rotations", RecognizeRotations},
                                   {"attention", RecognizeAttention},
                                   {"lookups", RecognizeLookups},
                                   {"quantized", FuseQuantized},
                                   {"channel scalings", MergeChannelScalings},
                                   {"channels last", MoveChannelsLast},
                                   {"transposes", AbsorbTransposes},
                                   {"late readers", RematerializeFormulas},
                                   {"epilogues", FuseEpilogues},
                                   {"formulas", FuseFormulas},
                                   {"activations", FuseActivations},
                                   {"siblings", MergeSiblings}};

}  // namespace doppio::passes

#endif  // DOPPIO_WORKSPACE_PASSES_PASSES_H_
