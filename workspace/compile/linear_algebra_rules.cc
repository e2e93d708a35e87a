// Cholesky and the solves, as calls of routines for one matrix.

#include "doppio/workspace/compile/pieces.h"
#include "doppio/workspace/compile/rules.h"

namespace doppio::codegen {
namespace {

// Up to this order, a routine's loops are unrolled.
constexpr int64_t kLargestUnrolled = 8;

std::string RoutineFor(std::string_view name, int64_t order) {
  return fmt::format("{}{}", name, order <= kLargestUnrolled ? ":small" : "");
}

// The first element of the matrix that broadcasts to this place in the batch.
Affine StartOf(const Operand& matrices, const Index& batch) {
  return matrices.At(Joined(batch, {0, 0}));
}

Operand OutputOrTemporary(const Site& s, int output, std::string_view role,
                          const TensorType& type) {
  return s.wants(output) ? s.out(output) : s.Temporary(role, type);
}

void FailOnInfo(const Site& s, const Operand& info, std::string_view cause) {
  const Index at = s.Over(info.shape());
  s.FailIf(at, s.Read(info, at), cause);
}

// A net that names `info` asks for no failure, even if nothing reads it.
bool NamesOutput(const Site& s, int output) {
  return output < s.num_outputs() && s.node.outputs[output];
}

void LowerCholesky(const Site& s) {
  const bool is_log_det = s.type() == "LogDet";
  const Operand a = s.in(0),
                l = OutputOrTemporary(s, is_log_det, "factor", a.type);
  const Shape batch = a.shape().First(-2);
  const int64_t n = a.shape()[-1];
  const TensorType codes = {DType::kInt32, batch}, amounts = {a.dtype(), batch};
  const Operand info = is_log_det ? s.Temporary("info", codes)
                                  : OutputOrTemporary(s, 1, "info", codes);
  const Operand added = OutputOrTemporary(s, 2, "added", amounts);
  const bool has_jitter = !is_log_det && s.node.Float("jitter") > 0 && n > 0;
  if (!has_jitter) s.Fill(added, s.p.Number(a.dtype(), 0));
  if (n == 0) s.Fill(info, s.p.Number(DType::kInt32, 0));
  s.ForEach(n > 0 ? batch : Shape{0}, [&](const Emitter& e, const Index& at) {
    std::vector<CallArgument> arguments = {e.Count(n),
                                           {a.buffer, StartOf(a, at)},
                                           {l.buffer, StartOf(l, at), true},
                                           {info.buffer, info.At(at), true}};
    if (has_jitter) {
      arguments.push_back({added.buffer, added.At(at), true});
      for (const char* name : {"jitter", "max_jitter"})
        arguments.push_back(
            {.number = e.p.Number(DType::kFloat64, s.node.Float(name))});
    }
    e.Call(has_jitter ? "cholesky_with_jitter" : RoutineFor("cholesky", n),
           {a.dtype()}, arguments);
  });
  if (is_log_det || !NamesOutput(s, 1))
    FailOnInfo(s, info,
               "Cholesky decomposition was not successful: the matrix is not "
               "positive definite");
  if (!is_log_det || !s.wants(0)) return;
  const Index at = s.Over(batch);
  const Affine k = s.Over(n);
  s.Write(s.out(0), at,
          s.p.Sum({k}, s.p.Formula("l -> 2 * log(l)",
                                   {s.Read(l, Joined(at, {k, k}))})));
}

// Every form is a forward substitution, with other strides.
void LowerTriangularSolve(const Site& s) {
  const Operand a = s.in(0), b = s.in(1), x = s.out(0);
  const int64_t n = x.shape()[-2], m = x.shape()[-1];
  if (x.size() == 0) return;
  const bool adjoint = s.node.Int("adjoint"),
             backwards = (s.node.Int("lower") != 0) == adjoint;
  const int64_t sign = backwards ? -1 : 1, first = backwards ? n - 1 : 0;
  s.ForEach(x.shape().First(-2), [&](const Emitter& e, const Index& at) {
    for (const Piece& columns : PiecesOf(m, MostLanes(x.dtype()))) {
      const int64_t start = first * m + columns.start;
      e.Call(RoutineFor("substitute", n), {x.dtype(), columns.lanes},
             {e.Count(n),
              e.Count(columns.extent),
              {a.buffer, StartOf(a, at) + first * (n + 1)},
              e.Count(sign * (adjoint ? 1 : n)),
              e.Count(sign * (adjoint ? n : 1)),
              {b.buffer, StartOf(b, at) + start},
              {x.buffer, StartOf(x, at) + start, true},
              e.Count(sign * m)});
    }
  });
}

void LowerMatrixSolve(const Site& s) {
  const bool inverts = s.type() == "MatrixInverse";
  Operand a = s.in(0);
  const int64_t n = a.shape()[-1];
  if (!inverts && s.node.Int("adjoint")) a = s.Op("MatrixAdjoint", {a})[0];
  const Operand b =
      inverts ? s.Op("Eye", {}, {{"shape", {n, n}}, {"dtype", a.dtype()}})[0]
              : s.in(1);
  const Shape batch = Broadcast(a.shape().First(-2), b.shape().First(-2));
  const Operand x = OutputOrTemporary(
      s, 0, "solution", {a.dtype(), batch.Concat(b.shape().From(-2))});
  const Operand info = OutputOrTemporary(s, 1, "info", {DType::kInt32, batch});
  if (n == 0) return s.Fill(info, s.p.Number(DType::kInt32, 0));
  const Operand work = s.Temporary("work", {a.dtype(), {n + 4, n}}),
                order = s.Temporary("order", {DType::kInt32, {n}});
  s.ForEach(batch, [&](const Emitter& e, const Index& at) {
    e.Call("solve", {a.dtype()},
           {e.Count(n),
            e.Count(b.shape()[-1]),
            {a.buffer, StartOf(a, at)},
            {b.buffer, StartOf(b, at)},
            {x.buffer, StartOf(x, at), true},
            {info.buffer, info.At(at), true},
            {work.buffer, 0, true},
            {order.buffer, 0, true}});
  });
  if (!NamesOutput(s, 1)) FailOnInfo(s, info, "the matrix is singular");
}

}  // namespace

Rules LinearAlgebraRules() {
  static constexpr Rule kRules[] = {
      {"Cholesky LogDet", LowerCholesky},
      {"TriangularSolve", LowerTriangularSolve},
      {"MatrixSolve MatrixInverse", LowerMatrixSolve}};
  return kRules;
}

}  // namespace doppio::codegen
