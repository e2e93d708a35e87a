#!/usr/bin/env bash
# The static library and the sources, in hosts that are built in other ways.
set -euo pipefail
source=$1 build=$2 compiler=$3
trap 'echo "Failed at line $LINENO" >&2' ERR

for scope in local global; do
  "$build/tests/two_plugins" $scope "$build"/tests/lib{first,second}_plugin.so
done
"$build/tests/audio_host" "$build/libdoppio.so"

# The linker would merge these with a host's own Eigen, which may align its matrices for other vectors.
symbols=$(nm -C --defined-only "$build/libdoppio.a")
grep -q 'DoppioEigen::' <<<"$symbols"
[[ $(grep -cE '\bEigen::' <<<"$symbols") == 0 ]]

[[ $("$compiler" -dumpmachine) == x86_64-* ]] || exit 0
for processor in x86-64-v2 haswell skylake-avx512 icelake-server; do
  # shellcheck disable=SC2046
  "$compiler" -std=c++20 -march=$processor -fsyntax-only -I"$build/include" $(pkg-config --cflags libhwy fmt) \
    "$source/operators/kernels/cpu/finite.cc"
done
