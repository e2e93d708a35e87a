#!/usr/bin/env bash
# Installs Doppio, and follows docs/custom-operators.md with nothing but what was installed.
set -euo pipefail
source=$1 build=$2 compiler=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

cmake --install "$build" --prefix "$work/prefix" >/dev/null
PATH=$work/prefix/bin:$PATH
project() {
  cmake -S "$1" -B "$2" -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CXX_COMPILER="$compiler"
  cmake --build "$2"
}
refuses() {
  local words=$1 status=0
  shift
  "$@" >refusal.txt 2>&1 || status=$?
  [[ $status == 1 ]] && grep -qF "$words" refusal.txt
}

example=$source/examples/custom_operator
project "$example" snake
plugin=(--plugin snake/libsnake.so)
refuses 'unknown operator "Snake"' doppio run "$example/net.pbtxt"
doppio run "$example/net.pbtxt" "${plugin[@]}" | grep -E '0.*1\.285.*2\.57'
doppio grad "$example/net.pbtxt" --of y --wrt x --output grad.pbtxt "${plugin[@]}"
doppio run grad.pbtxt --fetch x_grad "${plugin[@]}" | grep -E '\b1\b.*\b2\b.*\b1\b'
doppio check Snake "${plugin[@]}" | grep -E '^Snake( +passed){6}'

# A net is compiled during a build, and again when its weights change. The program needs nothing of Doppio.
mkdir compiled
echo 'op { type: "Mul" input: ["x", "w"] output: "y" }' >compiled/net.pbtxt
cat >compiled/main.c <<'END'
#include <stdio.h>
#include "scale.h"
int main(void) {
  static scale_state state;
  float x = 3;
  scale_reset(&state);
  return scale_run(&state, &x, &x) || printf("%g\n", x) < 0;
}
END
cat >compiled/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.25)
project(compiled LANGUAGES C CXX)
find_package(doppio REQUIRED)
doppio_compile(scale NET net.pbtxt PARAMS w=weights.csv SHAPE x=1x1)
add_executable(app main.c)
target_link_libraries(app PRIVATE scale)
END
for weight in 2 5; do
  echo $weight >compiled/weights.csv
  project compiled compiled/build
  [[ $(compiled/build/app) == $((3 * weight)) && $(ldd compiled/build/app) != *libdoppio* ]]
done

# A test program with a faulty Snake: every installed header compiles, the suite notices, and
# the command that it prints repeats the failure.
mkdir faulty
sed 's/(1 + sin/(1.01 + sin/' "$example/snake.cc" >faulty/snake.cc
{
  (cd prefix/include && find doppio -name '*.h' -printf '#include "%p"\n')
  cat <<'END'
extern "C" void DoppioRegister(doppio::Registry&);
namespace doppio {
const Registry* Ours() {
  static Registry registry = DefaultRegistry();
  if (!registry.Find("Snake")) DoppioRegister(registry);
  return &registry;
}
DOPPIO_CHECK_OPERATORS(Operators, {.registry = Ours(), .failure_folder = "failures"});
}
END
} >faulty/test.cc
cat >faulty/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.25)
project(faulty LANGUAGES CXX)
find_package(doppio REQUIRED COMPONENTS testing)
add_library(snake SHARED snake.cc)
target_link_libraries(snake PRIVATE doppio::doppio)
add_executable(suite test.cc)
target_link_libraries(suite PRIVATE snake doppio::testing)
END
project faulty faulty/build
refuses 'doppio check failures/Snake-gradient' faulty/build/suite --gtest_filter='*/Snake'
refuses 'differences give' doppio check failures/Snake-gradient --plugin faulty/build/libsnake.so
doppio check failures/Snake-gradient "${plugin[@]}"
