#!/usr/bin/env bash
# Installs Doppio into an empty prefix, moves that, and builds and runs examples/embedding against it in each way
# that docs/embedding.md gives.
set -euo pipefail
source=$1 build=$2 compiler=$3 configuration=$4
example=$source/examples/embedding
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "Failed at line $LINENO" >&2' ERR
cd "$work"

cmake --install "$build" --prefix "$work/elsewhere" --strip >/dev/null
mv elsewhere prefix
prefix/bin/doppio --version
library=$(find "$work/prefix" -name libdoppio.so)
export PKG_CONFIG_PATH=${library%/*}/pkgconfig

fits() {
  "$@" "$example/model.pbtxt" "$example/init.pbtxt" weights.npz >table.txt
  diff table.txt <(printf '%s\n' '0 xor 0 = 0.0' '0 xor 1 = 1.0' '1 xor 0 = 1.0' '1 xor 1 = 0.0')
}

cmake -S "$example" -B app -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CXX_COMPILER="$compiler"
cmake --build app
fits app/fit
[[ $(app/stream "$example/smoother.pbtxt" | xargs) == '1 3 5 6 3 0' ]]
app/serve "$example/model.pbtxt" weights.npz
[[ $(app/small "$example/model.pbtxt" weights.npz) == '1 xor 0 = 1.0' ]]

# shellcheck disable=SC2046
with_pkg_config() {
  cc -std=c99 -pedantic -Wall -Werror "$example/fit.c" -o "$1" $(pkg-config --cflags --libs "$1") -Wl,--gc-sections
}
with_pkg_config doppio
fits env LD_LIBRARY_PATH="${library%/*}" ./doppio
with_pkg_config doppio-static
fits ./doppio-static
[[ $(ldd doppio-static app/small) != *libdoppio* ]]

# Nothing of Eigen, Highway or the standard library is exported, and the executor is not among the promises.
nm -DC --defined-only "$library" >exports.txt
[[ $(grep -cv doppio exports.txt) == 0 ]]
[[ $(grep -cE 'Eigen::|hwy::|^\S+ \S std::|doppio::executor::' exports.txt) == 0 ]]
grep -q 'doppio::Predictor::Run' exports.txt

# A host may have its own version of these, or must not have them at all.
ldd "$library" prefix/bin/doppio doppio-static >dependencies.txt
grep -q 'libz\.so' dependencies.txt
[[ $(grep -cE 'lib(crypto|ssl|bz2)\.so' dependencies.txt) == 0 ]]

shared=$(stat -Lc %s "$library") small=$(stat -c %s app/small)
echo "Stripped, the shared library has $shared bytes and the small predictor $small"
[[ $configuration != Release ]] || ((shared < 10000000 && small < 3000000))
