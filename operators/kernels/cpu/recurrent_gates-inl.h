// The arithmetic between a recurrent step's products, forward and backward, for
// one vector of one row's units. `Cell` in recurrent.h has the formulas.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_RECURRENT_GATES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_RECURRENT_GATES_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_RECURRENT_GATES_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_RECURRENT_GATES_INL_H_
#endif

#include <hwy/highway.h>

#include <limits>

#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"
#include "doppio/operators/kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::recurrent {

using gemm::kLanes;
using gemm::Tag;

// The same few units in each gate of a row.
template <class T>
class Units {
 public:
  using V = gemm::Vector<T>;

  HWY_INLINE Units(int64_t first, int64_t count, int64_t hidden)
      : first_(first), hidden_(hidden), lanes_(count) {}

  HWY_INLINE V Load(const T* row, int gate = 0) const {
    return lanes_.Load(row + gate * hidden_ + first_);
  }
  // v plus that gate of a row that may be null.
  HWY_INLINE V Plus(V v, const T* row, int gate = 0) const {
    return row ? hn::Add(v, Load(row, gate)) : v;
  }
  HWY_INLINE void Store(V v, T* row, int gate = 0) const {
    lanes_.Store(v, row + gate * hidden_ + first_);
  }
  // Gradients fade over many steps, and subnormal numbers would slow them all.
  HWY_INLINE void StoreFlushed(V v, T* row, int gate = 0) const {
    const V least = hn::Set(Tag<T>(), std::numeric_limits<T>::min());
    Store(hn::IfThenZeroElse(hn::Lt(hn::Abs(v), least), v), row, gate);
  }

 private:
  int64_t first_, hidden_;
  gemm::FirstLanes<T> lanes_;
};

// An activation that waits for another is in a second pass. In the same one,
// the chain would be too long for the processor to overlap it with the next.
template <class T>
struct ForwardRow {
  using V = gemm::Vector<T>;

  HWY_INLINE void LstmCell(const Units<T>& at) const {
    const V i = SigmoidGate(at, 0), f = SigmoidGate(at, 2),
            g = Save(at, vmath::Tanh(Tag<T>(), Sum(at, 3)), 3);
    at.Store(Save(at, hn::MulAdd(f, at.Load(c), hn::Mul(i, g)), 4), c);
  }
  HWY_INLINE void LstmOutput(const Units<T>& at) const {
    Emit(at, hn::Mul(SigmoidGate(at, 1), vmath::Tanh(Tag<T>(), at.Load(c))));
  }

  // Both leave z in u. The first leaves q in c, for its product with R.
  HWY_INLINE void GruReset(const Units<T>& at) const {
    at.Store(SigmoidGate(at, 0), u, 0);
    at.Store(Save(at, hn::Mul(SigmoidGate(at, 1), at.Load(h)), 3), c);
  }
  HWY_INLINE void LinearGruReset(const Units<T>& at) const {
    const V z = SigmoidGate(at, 0), r = SigmoidGate(at, 1);
    at.Store(hn::Mul(r, Save(at, at.Load(u, 2), 3)), u, 2);
    at.Store(z, u, 0);
  }
  HWY_INLINE void GruUpdate(const Units<T>& at) const {
    const V z = at.Load(u, 0),
            n = Save(at, vmath::Tanh(Tag<T>(), Sum(at, 2)), 2);
    Emit(at, hn::MulAdd(z, at.Load(h), hn::NegMulAdd(z, n, n)));
  }

  HWY_INLINE void Tanh(const Units<T>& at) const {
    Emit(at, Save(at, vmath::Tanh(Tag<T>(), Sum(at, 0)), 0));
  }
  HWY_INLINE void Relu(const Units<T>& at) const {
    Emit(at, Save(at, vmath::Relu(Tag<T>(), Sum(at, 0)), 0));
  }

  HWY_INLINE V Sum(const Units<T>& at, int gate) const {
    return hn::Add(at.Load(x, gate), at.Load(u, gate));
  }
  HWY_INLINE V Save(const Units<T>& at, V v, int gate) const {
    if (saved) at.Store(v, saved, gate);
    return v;
  }
  HWY_INLINE V SigmoidGate(const Units<T>& at, int gate) const {
    return Save(at, vmath::Sigmoid(Tag<T>(), Sum(at, gate)), gate);
  }
  HWY_INLINE void Emit(const Units<T>& at, V next) const {
    at.Store(next, h);
    if (y) at.Store(next, y);
  }

  const T* x;
  T *u, *h, *c;
  T *y, *saved;  // May be null.
};

// Each method leaves in `dh` what does not pass through the product with R.
template <class T>
struct BackwardRow {
  using V = gemm::Vector<T>;

  HWY_INLINE void Lstm(const Units<T>& at) const {
    const Tag<T> d;
    const V i = at.Load(gates, 0), o = at.Load(gates, 1), f = at.Load(gates, 2),
            g = at.Load(gates, 3), squashed = vmath::Tanh(d, at.Load(gates, 4));
    const V dout = Arriving(at), before = at.Plus(hn::Zero(d), c_before);
    const V dcell = hn::Add(at.Plus(at.Load(dc), dgates, 4),
                            ThroughTanh(hn::Mul(dout, o), squashed));
    ThroughSigmoid(at, hn::Mul(dcell, g), i, 0);
    ThroughSigmoid(at, hn::Mul(dout, squashed), o, 1);
    ThroughSigmoid(at, hn::Mul(dcell, before), f, 2);
    at.StoreFlushed(ThroughTanh(at.Plus(hn::Mul(dcell, i), dgates, 3), g), dx,
                    3);
    at.StoreFlushed(hn::Mul(dcell, f), dc);
    at.Store(hn::Zero(d), dh);
  }

  // Before the product that puts q's gradient in dc, and after it.
  HWY_INLINE void GruUpdate(const Units<T>& at) const { Unblend(at); }
  HWY_INLINE void GruReset(const Units<T>& at) const {
    const V r = at.Load(gates, 1), dq = at.Plus(at.Load(dc), dgates, 3);
    ThroughSigmoid(at, hn::Mul(dq, at.Load(h_before)), r, 1);
    at.StoreFlushed(hn::MulAdd(dq, r, at.Load(dh)), dh);
  }

  HWY_INLINE void LinearGru(const Units<T>& at) const {
    const V dn = Unblend(at), r = at.Load(gates, 1);
    ThroughSigmoid(at, hn::Mul(dn, at.Load(gates, 3)), r, 1);
    at.Store(at.Load(dx, 0), du, 0);
    at.Store(at.Load(dx, 1), du, 1);
    at.StoreFlushed(at.Plus(hn::Mul(dn, r), dgates, 3), du, 2);
  }

  HWY_INLINE void Tanh(const Units<T>& at) const {
    at.StoreFlushed(ThroughTanh(at.Plus(Arriving(at), dgates), at.Load(gates)),
                    dx);
    at.Store(hn::Zero(Tag<T>()), dh);
  }
  HWY_INLINE void Relu(const Units<T>& at) const {
    const V zero = hn::Zero(Tag<T>());
    at.StoreFlushed(hn::IfThenElseZero(hn::Gt(at.Load(gates), zero),
                                       at.Plus(Arriving(at), dgates)),
                    dx);
    at.Store(zero, dh);
  }

  HWY_INLINE V Arriving(const Units<T>& at) const {
    return at.Plus(at.Load(dh), dy);
  }
  static HWY_INLINE V ThroughTanh(V gradient, V y) {
    return hn::Mul(gradient, hn::NegMulAdd(y, y, hn::Set(Tag<T>(), 1)));
  }
  HWY_INLINE void ThroughSigmoid(const Units<T>& at, V gradient, V y,
                                 int gate) const {
    at.StoreFlushed(
        hn::Mul(at.Plus(gradient, dgates, gate), hn::NegMulAdd(y, y, y)), dx,
        gate);
  }
  // Through H = (1 - z) n + z H. Returns the gradient before n's tanh.
  HWY_INLINE V Unblend(const Units<T>& at) const {
    const V z = at.Load(gates, 0), n = at.Load(gates, 2), dout = Arriving(at);
    const V dn =
        ThroughTanh(at.Plus(hn::NegMulAdd(z, dout, dout), dgates, 2), n);
    ThroughSigmoid(at, hn::Mul(dout, hn::Sub(at.Load(h_before), n)), z, 0);
    at.StoreFlushed(dn, dx, 2);
    at.StoreFlushed(hn::Mul(dout, z), dh);
    return dn;
  }

  const T *gates, *h_before;
  const T *c_before, *dy, *dgates;  // Null for zeros.
  T *dh, *dc;
  T *dx, *du;  // The gradients of x and u. Only a LinearGru's differ.
};

template <class T>
struct RowPair {
  HWY_INLINE void Copy(const Units<T>& at) const {
    at.Store(from ? at.Load(from) : hn::Zero(Tag<T>()), to);
  }
  HWY_INLINE void Add(const Units<T>& at) const {
    at.Store(at.Plus(at.Load(to), from), to);
  }

  const T* from;  // Null for zeros.
  T* to;
};

// Whole vectors have a loop of their own, in which the masks fold away.
template <auto kMethod, template <class> class Row, class T>
HWY_INLINE void ForUnits(const Row<T>& row, int64_t hidden) {
  int64_t j = 0;
  for (; j + kLanes<T> <= hidden; j += kLanes<T>) {
    (row.*kMethod)(Units<T>(j, kLanes<T>, hidden));
  }
  if (j < hidden) (row.*kMethod)(Units<T>(j, hidden - j, hidden));
}

template <class T>
HWY_INLINE void CopyRow(const T* from, int64_t count, T* to) {
  ForUnits<&RowPair<T>::Copy>(RowPair<T>{from, to}, count);
}

template <class T>
HWY_INLINE void AddRow(const T* from, int64_t count, T* to) {
  ForUnits<&RowPair<T>::Add>(RowPair<T>{from, to}, count);
}

// Null stays null.
template <class T>
HWY_INLINE T* Shifted(T* data, int64_t offset) {
  return data ? data + offset : nullptr;
}

}  // namespace doppio::kernels::HWY_NAMESPACE::recurrent
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_RECURRENT_GATES_INL_H_
