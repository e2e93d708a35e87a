// The sessions of the C API.

#include <algorithm>
#include <memory>
#include <shared_mutex>
#include <utility>

#include "doppio/workspace/serving/c_support.h"
#include "doppio/workspace/session.h"

namespace doppio::serving {
namespace {

using ModelShare = std::unique_ptr<doppio_model, decltype(&doppio_free)>;

ModelShare ShareOf(doppio_model& model) {
  ++model.owners;
  return {&model, doppio_free};
}

std::vector<doppio_tensor> Described(const std::vector<Session::Port>& ports) {
  std::vector<doppio_tensor> descriptions;
  for (const Session::Port& port : ports) {
    doppio_tensor& one = descriptions.emplace_back(doppio_tensor{
        port.name.c_str(), nullptr, DOPPIO_UNKNOWN, DOPPIO_UNKNOWN});
    if (!port.dtype) continue;
    one.dtype = static_cast<int32_t>(*port.dtype);
    one.rank = static_cast<int32_t>(port.shape->size());
    std::ranges::copy(*port.shape, one.shape);
  }
  return descriptions;
}

SessionOptions OptionsOf(const doppio_carry* carry, size_t num_carried,
                         const char* const* outputs, size_t num_outputs) {
  SessionOptions options;
  for (size_t i = 0; i < num_carried; ++i) {
    const auto& [input, output] = NotNull(carry, "carry")[i];
    DOPPIO_ENFORCE(input && output, "carry: a name is NULL");
    DOPPIO_ENFORCE(options.carry.emplace(input, output).second,
                   "carry: the input \"{}\" is named twice", input);
  }
  for (size_t i = 0; i < num_outputs; ++i) {
    options.outputs.emplace_back(
        NotNull(NotNull(outputs, "outputs")[i], "an output's name"));
  }
  return options;
}

void PointTo(const Tensor& tensor, doppio_tensor& description) {
  description.data = const_cast<void*>(tensor.raw());
  Describe(tensor.type(), description);
}

}  // namespace
}  // namespace doppio::serving

namespace serving = doppio::serving;

struct doppio_session {
  doppio_session(doppio_model& weights, doppio::Session own)
      : model(serving::ShareOf(weights)),
        session(std::move(own)),
        inputs(serving::Described(session.inputs())),
        outputs(serving::Described(session.outputs())),
        states(serving::Described(session.states())) {}

  void Run(serving::Descriptions given) {
    tensors.clear();
    fed.clear();
    tensors.reserve(given.size());  // So that they stay where they are.
    for (const doppio_tensor& one : given)
      fed.push_back({one.name, tensors.emplace_back(serving::Borrowed(one))});
    session.Run(fed);
  }

  serving::ModelShare model;
  doppio::Session session;
  const std::vector<doppio_tensor> inputs, outputs, states;
  // Those of a call. Their capacity is kept, so that the next allocates
  // nothing.
  std::vector<doppio::Tensor> tensors;
  std::vector<doppio::Session::Input> fed;
};

namespace doppio::serving {
namespace {

template <class T>
T& Checked(T* session) {
  return *NotNull(session, "the session");
}

const doppio_tensor* ListOf(
    const doppio_session* session,
    const std::vector<doppio_tensor> doppio_session::* member, size_t* count) {
  const doppio_tensor* list = nullptr;
  Guarded([&] {
    *NotNull(count, "count") = 0;
    *count = (Checked(session).*member).size();
    list = (session->*member).data();
  });
  return list;
}

}  // namespace
}  // namespace doppio::serving

doppio_session* doppio_session_new(doppio_model* model,
                                   const doppio_carry* carry,
                                   size_t num_carried,
                                   const char* const* outputs,
                                   size_t num_outputs) {
  doppio_session* made = nullptr;
  serving::Guarded([&] {
    const serving::Turn<std::shared_lock> shared(model);
    doppio::SessionOptions options =
        serving::OptionsOf(carry, num_carried, outputs, num_outputs);
    options.threads = model->threads;
    made = new doppio_session(*model, {model->workspace, model->net, options});
  });
  return made;
}

doppio_session* doppio_session_copy(const doppio_session* session) {
  doppio_session* made = nullptr;
  serving::Guarded([&] {
    const doppio_session& original = serving::Checked(session);
    made = new doppio_session(*original.model, original.session);
  });
  return made;
}

void doppio_session_free(doppio_session* session) { delete session; }

const doppio_tensor* doppio_session_inputs(const doppio_session* session,
                                           size_t* count) {
  return serving::ListOf(session, &doppio_session::inputs, count);
}

const doppio_tensor* doppio_session_outputs(const doppio_session* session,
                                            size_t* count) {
  return serving::ListOf(session, &doppio_session::outputs, count);
}

const doppio_tensor* doppio_session_states(const doppio_session* session,
                                           size_t* count) {
  return serving::ListOf(session, &doppio_session::states, count);
}

int doppio_session_run(doppio_session* session, const doppio_tensor* inputs,
                       size_t num_inputs) {
  return serving::Guarded([&] {
    serving::Checked(session).Run(serving::Listed(inputs, num_inputs));
  });
}

int doppio_session_get_output(const doppio_session* session,
                              doppio_tensor* output) {
  return serving::Guarded([&] {
    const char* name = serving::Listed(output, 1)[0].name;
    serving::PointTo(serving::Checked(session).session.Output(name), *output);
  });
}

int doppio_session_get_state(const doppio_session* session,
                             doppio_tensor* state) {
  return serving::Guarded([&] {
    const char* name = serving::Listed(state, 1)[0].name;
    serving::PointTo(serving::Checked(session).session.State(name), *state);
  });
}

int doppio_session_set_state(doppio_session* session,
                             const doppio_tensor* state) {
  return serving::Guarded([&] {
    const char* name = serving::Listed(state, 1)[0].name;
    serving::Checked(session).session.SetState(name, serving::Borrowed(*state));
  });
}

int doppio_session_reset(doppio_session* session) {
  return serving::Guarded([&] { serving::Checked(session).session.Reset(); });
}
