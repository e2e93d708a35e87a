// LSTMGradient, GRUGradient and RNNGradient.
//
// Each is a function of Y and the gates as much as of the weights. So a second
// derivative sends a gradient back into the forward operator's gates, and these
// operators take one.

#include "doppio/operators/recurrent/backward_loop.h"
#include "doppio/operators/recurrent/layer.h"

namespace doppio::recurrent {
namespace {

struct LstmGradient {
  Layer layer;

  int states() const { return layer.is_lstm() ? 2 : 1; }
  // The inputs after the forward operator's.
  int y_port() const { return kH0 + states(); }
  int gates_port() const { return y_port() + 1; }
  int dy_port() const { return y_port() + 2; }
  int dh_port() const { return y_port() + 3; }
  int dgates_port() const { return dh_port() + states(); }

  void Describe(Schema& s) {
    s.GradientOf(layer.name())
        .Input("X")
        .Input("W")
        .Input("R")
        .Input("B", "", kOptional | kShapeOnly)
        .Input("lengths", "", kOptional | kNoGradient)
        .Input("h0", "", kOptional);
    if (layer.is_lstm()) s.Input("c0", "", kOptional);
    s.Input("Y").Input("gates").Input("dY", "", kOptional);
    s.Input("dh", "", kOptional);
    if (layer.is_lstm()) s.Input("dc", "", kOptional);
    s.Input("dgates", "", kOptional);
    for (const char* name : {"dX", "dW", "dR", "dB", "dh0"}) {
      s.Output(name, "", kOptional);
    }
    if (layer.is_lstm()) s.Output("dc0", "", kOptional);
    layer.DescribeArguments(s);
  }

  void Prepare(Shapes& s) {
    layer.Prepare(s, /*forward=*/false);
    s.ExpectInput(y_port(), layer.y_shape());
    s.ExpectInput(dy_port(), layer.y_shape());
    s.ExpectInput(gates_port(), layer.gates_shape());
    s.ExpectInput(dgates_port(), layer.gates_shape());
    for (const int i : {kX, kW, kR}) s.SetOutput(i, s.input(i));
    s.SetOutput(kB, {layer.size.directions(), 2 * layer.size.width()});
    for (int state = 0; state < states(); ++state) {
      s.ExpectInput(dh_port() + state, layer.state_shape());
      s.SetOutput(kB + 1 + state, layer.state_shape());
    }
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> w, In<T> r, In<T> /*b*/,
           Indices lengths, In<T> h0, In<T> c0, In<T> y, In<T> gates, In<T> dy,
           In<T> dh, In<T> dc, In<T> dgates, Out<T> dx, Out<T> dw, Out<T> dr,
           Out<T> db, Out<T> dh0, Out<T> dc0) const {
    const CheckedLengths checked(lengths, layer.size.steps);
    kernels::RecurrentGradient<T>(
        ctx, layer.size,
        {x.data(), WeightsOf(w), WeightsOf(r), checked.data(), h0.data(),
         c0.data()},
        y.data(), gates.data(),
        {dy.data(), dgates.data(), dh.data(), dc.data()},
        {dx.data(), dw.data(), dr.data(), db.data(), dh0.data(), dc0.data()});
  }

  void Expand(Builder& b) const {
    const bool lstm = layer.is_lstm();
    b.SetOutputs(
        WriteBackwardLoops(b, layer.form(),
                           {.x = b.input(kX),
                            .w = b.input(kW),
                            .r = b.input(kR),
                            .lengths = b.input(kLengths),
                            .h0 = b.input(kH0),
                            .c0 = lstm ? b.input(kC0) : Value(),
                            .y = b.input(y_port()),
                            .gates = b.input(gates_port()),
                            .dy = b.input(dy_port()),
                            .dh = b.input(dh_port()),
                            .dc = lstm ? b.input(dh_port() + 1) : Value(),
                            .dgates = b.input(dgates_port())}));
  }
};

// For GRU and RNN: the same without C.
struct OneStateGradient : LstmGradient {
  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> w, In<T> r, In<T> b,
           Indices lengths, In<T> h0, In<T> y, In<T> gates, In<T> dy, In<T> dh,
           In<T> dgates, Out<T> dx, Out<T> dw, Out<T> dr, Out<T> db,
           Out<T> dh0) const {
    const In<T> none(&kNoPort);
    LstmGradient::Run(ctx, x, w, r, b, lengths, h0, none, y, gates, dy, dh,
                      none, dgates, dx, dw, dr, db, dh0, Out<T>(&kNoPort));
  }
};

}  // namespace

void RegisterBackward(Registry& r) {
  r.AddReal<LstmGradient>("LSTMGradient", {{Kind::kLstm}});
  r.AddReal<OneStateGradient>("GRUGradient", {{{Kind::kGru}}});
  r.AddReal<OneStateGradient>("RNNGradient", {{{Kind::kRnn}}});
}

}  // namespace doppio::recurrent
