#include "doppio/workspace/compile/emitter.h"

#include <utility>

#include "doppio/core/error.h"

namespace doppio::codegen {

Operand Operand::Part(const Index& leading) const {
  const Shape rest = shape().From(std::ssize(leading));
  return {buffer, {dtype(), rest}, At(Joined(leading, Index(rest.rank())))};
}

Affine Operand::At(const Index& index) const {
  Affine place = offset;
  int64_t stride = 1;
  for (int axis = -1; axis >= -shape().rank(); --axis) {
    if (shape()[axis] != 1) place = place + index.end()[axis] * stride;
    stride *= shape()[axis];
  }
  return place;
}

Emitter Emitter::Within(Block& block) const {
  Emitter inside = *this;
  inside.block_ = &block;
  ++inside.depth_;
  return inside;
}

Operand Emitter::Constant(const std::string& own_name, Tensor elements) const {
  const TensorType type = elements.type();
  return {p.AddConstant(own_name, std::move(elements)), type};
}

Operand Emitter::Temporary(std::string_view role,
                           const TensorType& type) const {
  return Whole(p.AddBuffer(
      {Buffer::kScratch, role.empty() ? name : fmt::format("{}/{}", name, role),
       type, depth_}));
}

Index Emitter::Over(const Shape& shape) const {
  Index at;
  for (const int64_t extent : shape) at.push_back(Over(extent));
  return at;
}

void Emitter::Write(const Operand& y, const Index& at, Expr value) const {
  if (y.size() > 0) Write(at, {{Read(y, at), value}});
}

void Emitter::Write(const Index& loops, std::vector<Store> stores) const {
  // A place in an empty buffer is no load.
  std::erase_if(stores, [](const Store& store) {
    return store.target && store.target->kind != Term::kLoad;
  });
  for (Store& store : stores) {
    store.value =
        p.Cast(store.value, store.target ? store.target->dtype : DType::kBool);
  }
  Statement nest = {.axes = AxesOf(loops), .stores = std::move(stores)};
  if (p.Iterations(nest.axes) > 0 && !nest.stores.empty())
    Append(std::move(nest));
}

void Emitter::Fill(const Operand& y, Expr value) const {
  Write(y.Flat(), {Over(y.size())}, value);
}

void Emitter::Copy(const Operand& x, const Operand& y) const {
  const Index at = Over(y.shape());
  Write(y, at, Read(x.As(y.shape()), at));
}

Operand Emitter::Compute(std::string_view role, const Shape& shape,
                         const Index& at, Expr value) const {
  const Operand y = Temporary(role, {value->dtype, shape});
  Write(y, at, value);
  return y;
}

void Emitter::CopyAtOnce(const std::vector<Operand>& sources,
                         const std::vector<Operand>& targets) const {
  // Fusion removes the temporaries that are not needed.
  std::vector<Operand> held;
  for (size_t i = 0; i < sources.size(); ++i) {
    Emitter named = *this;
    named.name = p.buffer(targets[i].buffer).name;
    held.push_back(named.Temporary("next", targets[i].type));
    Copy(sources[i], held[i]);
  }
  for (size_t i = 0; i < sources.size(); ++i) Copy(held[i], targets[i]);
}

void Emitter::FailIf(const Index& loops, Expr condition,
                     std::string_view cause) const {
  if (condition->kind == Term::kConstant && NumberOf(condition) == 0) return;
  const int code = p.AddFailure(fmt::format("{}: {}", place, cause));
  Write(loops, {{.target = nullptr, .value = condition, .failure = code}});
}

void Emitter::ForEach(const Shape& shape, const Body& body) const {
  if (shape.size() == 0) return;
  if (shape.size() == 1) return body(*this, Index(shape.rank()));
  const Affine first = Over(shape[0]);
  Statement loop = {.kind = Statement::kLoop, .axes = first.axes()};
  const Emitter inside = first.is_constant() ? *this : Within(loop.body);
  inside.ForEach(shape.From(1), [&](const Emitter& inner, const Index& rest) {
    body(inner, Joined({first}, rest));
  });
  if (!first.is_constant()) Append(std::move(loop));
}

void Emitter::Call(std::string routine, CType type,
                   std::vector<CallArgument> arguments) const {
  Append({.kind = Statement::kCall,
          .routine = std::move(routine),
          .routine_type = type,
          .arguments = std::move(arguments)});
}

void Emitter::Append(Statement statement) const {
  if (!origin.empty()) statement.operators = {origin};
  block_->push_back(std::move(statement));
}

}  // namespace doppio::codegen
