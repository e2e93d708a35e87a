// A warm session suits an audio callback: on a thread that has never used
// Doppio, it takes no lock, allocation or system call.

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "doppio/tests/count_allocations.h"
#include "doppio/workspace/c_api.h"
#include "doppio/workspace/predictor.h"
#include "doppio/workspace/session.h"

namespace doppio {
namespace {

std::atomic<int64_t> locks_taken = 0;

#ifdef DOPPIO_TESTS_SANITIZED  // It has the lock functions of its own.
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;

template <class Lock>
int CountAndLock(const char* name, Lock* lock) {
  ++locks_taken;
  return reinterpret_cast<int (*)(Lock*)>(dlsym(RTLD_NEXT, name))(lock);
}

// NOLINTBEGIN: these names are the C library's.
extern "C" {
int pthread_mutex_lock(pthread_mutex_t* lock) {
  return CountAndLock(__func__, lock);
}
int pthread_mutex_trylock(pthread_mutex_t* lock) {
  return CountAndLock(__func__, lock);
}
int pthread_rwlock_rdlock(pthread_rwlock_t* lock) {
  return CountAndLock(__func__, lock);
}
int pthread_rwlock_wrlock(pthread_rwlock_t* lock) {
  return CountAndLock(__func__, lock);
}
int pthread_spin_lock(pthread_spinlock_t* lock) {
  return CountAndLock(__func__, lock);
}
}
// NOLINTEND
#endif

// A convolution over a block of samples and the end of the one before, and
// then a recurrent layer with noise.
constexpr std::string_view kStreamingNet = R"(
  op { type: "Concat" input: ["tail", "x"] output: "joined" arg { name: "axis" i: 3 } }
  op { type: "Slice" input: "joined" output: "next_tail"
       arg { name: "starts" ints: [0, 0, 0, -3] } arg { name: "ends" ints: [-1, -1, -1, -1] } }
  op { type: "Conv" input: ["joined", "filters"] output: "features"
       arg { name: "kernel" i: 3 } }
  op { type: "ReduceMean" input: "features" output: "level" arg { name: "axes" ints: [2, 3] }
       arg { name: "keepdims" i: 0 } }
  op { type: "FC" input: ["h", "w", "b"] output: "h" }
  op { type: "UniformFill" input: "h" output: "noise" }
  op { type: "Sum" input: ["h", "level", "noise"] output: "h" }
  op { type: "Tanh" input: "h" output: "h" }
  op { type: "Softmax" input: "h" output: "y" }
  declaration { name: "tail" data_type: FLOAT dims: [1, 2, 3, 2] }
  declaration { name: "h" data_type: FLOAT dims: [1, 8] })";

// A branch, and a shape that is computed from data, each begin another stage.
// The loop is within one.
constexpr std::string_view kLaterStages = R"(
  op { type: "ArgMax" input: "y" output: "best" }
  op { type: "Formula" input: "best" output: "is_low" arg { name: "formula" s: "i -> i < 4" } }
  op { type: "Cast" input: "is_low" output: "is_low" arg { name: "to" i: 5 } }
  op { type: "If" input: "is_low"
       arg { name: "then_net" n { op { type: "Negative" input: "h" output: "h" } } }
       arg { name: "else_net" n { op { type: "FC" input: ["h", "w", "b"] output: "h" } } } }
  op { type: "Scan" input: ["h", "w"] output: "h" arg { name: "num_carried" i: 1 }
       arg { name: "body" n {
         op { type: "Add" input: ["state", "row"] output: "sum" }
         op { type: "Tanh" input: "sum" output: "next" }
         external_input: ["state", "row"] external_output: "next" } } }
  op { type: "Formula" input: "best" output: "shape" arg { name: "formula" s: "i -> i < 4 ? 8 : -1" } }
  op { type: "FlattenToVec" input: "shape" output: "shape" }
  op { type: "Reshape" input: ["y", "shape"] output: "flat" }
  op { type: "Softmax" input: "flat" output: "y" arg { name: "axis" i: 0 } })";

constexpr std::string_view kStreamingWeights = R"(
  op { type: "XavierFill" output: "filters" arg { name: "shape" ints: [8, 2, 3, 3] } }
  op { type: "XavierFill" output: "w" arg { name: "shape" ints: [8, 8] } }
  op { type: "XavierFill" output: "b" arg { name: "shape" ints: [8] } })";

constexpr int kCalls = 10000, kPeriod = 100;
constexpr int64_t kLengths[] = {16, 7, 1};
float samples[2 * 3 * 16] = {1, -2, 3}, other_h[8] = {1};

// Makes the call of that number, and says whether all went well. The calls of
// one period are of every kind: each length, a fed state, a set one and a
// reset.
using Stream = std::function<bool(int call)>;

Stream StreamInCpp(const std::string& net) {
  const auto session = std::make_shared<Session>(Session::FromBytes(
      net, kStreamingWeights, {.carry = {{"tail", "next_tail"}, {"h", "h"}}}));
  const auto saved = std::make_shared<Session>(*session);
  return [=](int call) {
    const Tensor x =
        Tensor::Borrow(DType::kFloat32, {1, 2, 3, kLengths[call % 3]}, samples);
    const Tensor h = Tensor::Borrow(DType::kFloat32, {1, 8}, other_h);
    if (call % kPeriod == 0) session->Reset();
    if (call % kPeriod == 10) *saved = *session;
    if (call % kPeriod == 20) *session = *saved;
    if (call % kPeriod == 30) session->SetState("h", h);
    if (call % kPeriod == 40) {
      session->Run({{"x", x}, {"h", h}});
    } else {
      session->Run({{"x", x}});
    }
    return session->Output("y").data<float>()[0] > 0 &&
           session->State("h").size() == 8;
  };
}

Stream StreamInC(const std::string& net) {
  doppio_model* model =
      doppio_load_bytes(net.data(), net.size(), kStreamingWeights.data(),
                        kStreamingWeights.size(), 1);
  const doppio_carry carry[] = {{"tail", "next_tail"}, {"h", "h"}};
  const std::shared_ptr<doppio_session> owner(
      doppio_session_new(model, carry, 2, nullptr, 0), doppio_session_free);
  doppio_free(model);
  return [owner, session = owner.get()](int call) {
    const doppio_tensor inputs[] = {
        {"x", samples, DOPPIO_FLOAT32, 4, {1, 2, 3, kLengths[call % 3]}},
        {"h", other_h, DOPPIO_FLOAT32, 2, {1, 8}}};
    doppio_tensor y = {"y"}, h = {"h"};
    int status = 0;
    if (call % kPeriod == 0) status |= doppio_session_reset(session);
    if (call % kPeriod == 30)
      status |= doppio_session_set_state(session, &inputs[1]);
    status |= doppio_session_run(session, inputs, call % kPeriod == 40 ? 2 : 1);
    status |= doppio_session_get_output(session, &y);
    status |= doppio_session_get_state(session, &h);
    return status == 0 && *static_cast<float*>(y.data) > 0 && h.shape[1] == 8;
  };
}

bool MakeCalls(const Stream& stream, int count) {
  bool is_right = true;
  for (int call = 0; call < count; ++call) is_right &= stream(call);
  return is_right;
}

struct Costs {
  int64_t allocations, locks;
};

Costs CostsOnANewThread(const std::function<void()>& body) {
  Costs costs = {};
  // The counts are the process's, so the thread's start must be over.
  std::atomic<bool> has_started = false;
  std::thread thread([&] {
    while (!has_started) std::this_thread::yield();
    const int64_t before = locks_taken;
    costs.allocations = AllocationsIn(body);
    costs.locks = locks_taken - before;
  });
  has_started = true;
  thread.join();
  return costs;
}

enum class Outcome { kRight, kWrong, kSystemCall, kCannotTell };

// Runs it on a new thread of a child, which any system call but exit kills.
Outcome WithoutSystemCalls(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    std::thread([&] {
      sock_filter rules[] = {
          BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP)};
      const sock_fprog filter = {std::size(rules), rules};
      signal(SIGSYS,
             [](int) { _exit(static_cast<int>(Outcome::kSystemCall)); });
      if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
          prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
        _exit(static_cast<int>(Outcome::kCannotTell));
      _exit(static_cast<int>(body() ? Outcome::kRight : Outcome::kWrong));
    }).join();
  }
  int status = 0;
  const bool exited = waitpid(child, &status, 0) == child && WIFEXITED(status);
  return exited ? static_cast<Outcome>(WEXITSTATUS(status)) : Outcome::kWrong;
}

class RealTime : public testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  void SetUp() override {
    const auto [in_c, has_stages] = GetParam();
    const std::string net =
        std::string(kStreamingNet).append(has_stages ? kLaterStages : "");
    stream_ = in_c ? StreamInC(net) : StreamInCpp(net);
    ASSERT_TRUE(MakeCalls(stream_, 3 * kPeriod)) << doppio_last_error();
  }

  Stream stream_;
};

INSTANTIATE_TEST_SUITE_P(Streams, RealTime,
                         testing::Combine(testing::Bool(), testing::Bool()),
                         [](const auto& info) {
                           return std::string(std::get<0>(info.param) ? "C"
                                                                      : "Cpp") +
                                  (std::get<1>(info.param) ? "InStages" : "");
                         });

TEST_P(RealTime, TakesNoAllocationAndNoLock) {
  bool is_right = false;
  const Costs costs =
      CostsOnANewThread([&] { is_right = MakeCalls(stream_, kCalls); });
  EXPECT_TRUE(is_right);
  EXPECT_EQ(costs.allocations, 0);
  EXPECT_EQ(costs.locks, 0);
}

TEST_P(RealTime, MakesNoSystemCall) {
  if (kIsSanitized) GTEST_SKIP() << "a sanitizer makes its own";
  const Outcome control = WithoutSystemCalls([] { return getppid() > 0; });
  if (control == Outcome::kCannotTell) GTEST_SKIP() << "there is no seccomp";
  ASSERT_EQ(control, Outcome::kSystemCall);
  EXPECT_EQ(WithoutSystemCalls([&] { return MakeCalls(stream_, kCalls); }),
            Outcome::kRight);
}

TEST(RealTimeWarmUp, OneCallOfEachKindIsEnough) {
  // The state is the last block, so its two buffers take turns at each length.
  Session session = Session::FromBytes(
      R"(op { type: "Negative" input: "x" output: "next" }
         op { type: "ReduceSum" input: "last" output: "y" })",
      {}, {.carry = {{"last", "next"}}});
  const Tensor one = Tensor::Of<float>({1}, {1}),
               many = Tensor::Of({100}, std::vector<float>(100, 1));
  const auto stream = [&] {
    session.Run({{"x", one}, {"last", one}});
    session.Run({{"x", many}});
    session.Run({{"x", one}});
  };
  stream();
  EXPECT_EQ(CostsOnANewThread(stream).allocations, 0);
  EXPECT_EQ(session.Output("y"), Tensor::Of<float>({1}, {-100}));
}

// Or the tests above would show nothing.
TEST(RealTimeCounts, SeeAThreadsScratchMemoryAndTheLibrarysLocks) {
  const Predictor predictor =
      Predictor::FromBytes(kStreamingNet, kStreamingWeights);
  const Tensor inputs[] = {Tensor::Zeros(DType::kFloat32, {1, 2, 3, 2}),
                           Tensor::Zeros(DType::kFloat32, {1, 2, 3, 16}),
                           Tensor::Zeros(DType::kFloat32, {1, 8})};
  Tensor outputs[] = {Tensor(DType::kFloat32, {1, 8})};
  const auto predict = [&] { predictor.Run(inputs, outputs); };
  if (!kIsSanitized) {
    EXPECT_GT(CostsOnANewThread(predict).locks, 0);
  }
  predict();
  EXPECT_EQ(AllocationsIn(predict), 0);
  EXPECT_GT(CostsOnANewThread(predict).allocations, 0);
}

}  // namespace
}  // namespace doppio
