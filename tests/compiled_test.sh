#!/usr/bin/env bash
# One of the tests that need other toolchains. scripts/test-compiled installs those, and runs them all.
set -Eeuo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
build=$source/build
PATH=$build:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "Failed at line $LINENO: $*" >&2' ERR
cd "$work"
strict='-Wall -Wextra -pedantic -Werror'

# nets SHARE COMPILER FLAG...: random nets and their gradients.
nets() {
  local shares=${SHARES:-8}
  NETS=200 GTEST_TOTAL_SHARDS=$shares GTEST_SHARD_INDEX=$(($1 % shares)) CC=$2 CFLAGS="${*:3} $strict" \
    "$build/tests/compiled_nets_test" --gtest_brief=1
}

# These are thousands of programs, which only tcc builds in minutes. It takes no infinity in a table, such as the
# causal mask of Attention.
operators() {
  # shellcheck disable=SC2046
  CC=tcc CFLAGS='-Wall -Werror' doppio check --device c $(doppio ops | awk '$1 !~ /^(#|Attention)/ { print $1 }') >report ||
    { cat report && false; }
  # A refusal is only a skip, so one that is new would pass unseen.
  sed -n 's/: device skipped.*//p' report | LC_ALL=C sort | xargs -n 10 |
    diff "$source/tests/workspace/compile/no_form_in_c.txt" -
  tail -n 1 report
}

microcontroller() {
  local example=$source/examples/microcontroller
  cmake -S "$example" -B firmware -G Ninja --toolchain cortex-m4.cmake --log-level=WARNING
  cmake --build firmware
  arm-none-eabi-size firmware/sine.elf
  arm-none-eabi-nm firmware/sine.elf | awk '/alloc|sbrk/ { print; heap = 1 } END { exit heap }'
  timeout 60 qemu-system-arm -M mps2-an386 -nographic -semihosting -kernel firmware/sine.elf </dev/null 2>&1 | tee printed
  echo 0.5 >x.csv
  doppio run "$example/model.pbtxt" --init "$example/init.pbtxt" --input x.csv >y.txt
  awk -v expected="$(tail -n 1 y.txt | tr -d "[]")" '/^Before/ { agrees = ($NF - expected) ^ 2 < 1e-11 } END { exit !agrees }' printed
}

llvm() {
  cat >policy.pbtxt <<'END'
op { type: "CategoricalMode" input: ["weight", "mask"] output: "index_to_evict" }
END
  doppio compile policy.pbtxt --shape weight=1x3,mask=1x3:int64 --llvm-class llvm::EvictModel --output policy.c
  cat >advisor.cc <<'END'
#include "llvm/Analysis/ReleaseModeModelRunner.h"
#include "llvm/IR/LLVMContext.h"
#include "policy.h"

int main() {
  using llvm::TensorSpec;
  llvm::LLVMContext context;
  const std::vector<TensorSpec> features = {TensorSpec::createSpec<int64_t>("mask", {1, 3}),
                                            TensorSpec::createSpec<float>("unused", {1}),
                                            TensorSpec::createSpec<float>("weight", {1, 3})};
  llvm::ReleaseModeModelRunner<llvm::EvictModel> runner(context, features, "index_to_evict");
  for (int slot = 0; slot < 3; ++slot) {
    runner.getTensor<float>(2)[slot] = slot;
    runner.getTensor<int64_t>(0)[slot] = 1;
    if (runner.evaluate<int64_t>() != slot) return 1;
  }
}
END
  # shellcheck disable=SC2046
  c++ -x c++ policy.c advisor.cc $(llvm-config-19 --cxxflags --ldflags --libs analysis)
  ./a.out
}

"$@"
