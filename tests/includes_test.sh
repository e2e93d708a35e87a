#!/usr/bin/env bash
# Includes point one way, and only kernels see Highway, Eigen and CUDA.
cd "$(dirname "$0")/.." || exit 1
status=0
forbid() { # FOLDERS PATTERN
  # shellcheck disable=SC2086
  grep -rnE --exclude-dir="${3:-none}" "^#include [\"<]($2)" $1
  (($? == 1)) || status=1
}
forbid core 'doppio/(proto|operators|workspace|cli)/|google/'
forbid proto 'doppio/(operators|workspace|cli)/'
forbid operators 'doppio/(proto|workspace|cli)/|google/'
forbid workspace 'doppio/cli/'
# Each folder of workspace/ may include those before it, and the public headers at the top.
order=(io graph passes executor distributed operators onnx inspect math layers policy export transform train kfac compile check serving function)
[[ $(printf 'workspace/%s/\n' "${order[@]}" | sort) == "$(printf '%s\n' workspace/*/ | sort)" ]] ||
  { echo "the folders of workspace/ are not those in this test's order" && status=1; }
for ((i = 0; i + 1 < ${#order[@]}; ++i)); do
  forbid "workspace/${order[i]}" "doppio/workspace/($(IFS='|' && echo "${order[*]:i+1}"))/"
done
# At its top is only the public API, and an installed header includes no other kind.
public=$(grep -oE '\w[a-z_/]+\.h' cmake/public_headers.cmake)
# shellcheck disable=SC2086
{ ls workspace/*.h && grep -hoP '^#include "doppio/\K[^"]*' $public; } | grep -vxF -e "$public" -e proto/doppio.pb.h && status=1
# An operator does not ask which device it is on.
grep -rnE --exclude-dir=kernels '\.stream\b|is_accelerator|kernels/stream' operators && status=1
forbid 'core proto operators workspace cli' 'hwy/|Eigen/' kernels
forbid 'core proto operators workspace cli' 'cuda|cublas|cudnn|cusolver|doppio/operators/kernels/cuda/' cuda
# glog stays out of operators, whose Run must not log, and out of the installed headers.
forbid "proto operators $public" 'glog/|doppio/core/internal/log.h'
exit $status
