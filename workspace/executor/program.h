// Prepared tasks laid out for running: a list of calls, with every tensor's
// place decided.

#ifndef DOPPIO_WORKSPACE_EXECUTOR_PROGRAM_H_
#define DOPPIO_WORKSPACE_EXECUTOR_PROGRAM_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "doppio/workspace/executor/inference.h"
#include "doppio/workspace/executor/shared_memory.h"

namespace doppio {

struct Step {
  void (*call)(const void* op, const Context&, const Operands&);
  const void* op;
  Context context;
  Operands operands;
  const Task* task;  // Null for a copy.
  bool crosses_memories = false;
  bool overwrites_state = false;
};

// A piece of memory that steps read or write.
struct Slot {
  // Tells the steps where it is.
  void MoveTo(const void* address) {
    if (address == data) return;
    data = address;
    for (const void** pointer : pointers) *pointer = address;
  }

  const Memory* memory;
  int64_t bytes;
  const void* data = nullptr;
  std::vector<const void**> pointers;

  // The steps that write it and last use it.
  int first = -1, last = -1;
  bool in_arena = false;
  int64_t offset = 0;  // In the arena.
  bool holds_result = false;
  Slot* merged_into = nullptr;
  Slot* twin = nullptr;  // Its copy in another memory.
};

// What a blob means to a program.
struct BlobUse {
  // Points the steps to the blob's elements and to what derives from them.
  void Refresh(const Blob& blob) {
    slot->MoveTo(blob.tensor().raw());
    if (!derived.empty()) RefreshDerived(blob);
  }
  void RefreshDerived(const Blob& blob);

  struct Derived {
    Slot* slot;
    std::string key;
    Context context;
    Shapes::Deriver make;
  };
  Slot* slot = nullptr;
  std::vector<Derived> derived;
};

struct Program {
  struct Result {
    Value value;
    // The blob that it replaces, if the program also reads that.
    const Blob* state = nullptr;

    enum class Route {
      kDirect,    // The caller gives the slot its memory.
      kInPlace,   // The steps write into the state's own buffer.
      kDeferred,  // The caller copies it from the slot after the steps.
    };
    Route route = Route::kDirect;
    Slot* slot = nullptr;
  };

  // `inference` must outlive it. Of each result, value and state are given.
  Program(Inference& inference, std::vector<Result> results);

  // Points the steps into the arenas. It must come before a run, and again when
  // one of them has moved.
  void MoveInto(SharedMemory& shared);

  std::vector<Step> steps;
  std::vector<Result> results;
  std::unordered_map<const Blob*, BlobUse> blobs;
  std::map<const Memory*, int64_t> arena_bytes;
  // Null unless some step is on one. A StreamRunner must then run the steps.
  const Device* accelerator = nullptr;

  // What the steps point into.
  std::deque<Slot> slots;
  std::deque<std::vector<TensorView>> views;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_EXECUTOR_PROGRAM_H_
