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
forbid 'core proto operators workspace cli' 'hwy/|Eigen/' kernels
forbid 'core proto operators workspace cli' 'cuda|cublas|cudnn|cusolver|doppio/operators/kernels/cuda/' cuda
# glog stays out of operators, whose Run must not log, and out of the installed headers.
forbid "proto operators $(grep -oE '\w[a-z_/]+\.h' cmake/public_headers.cmake)" 'glog/|doppio/core/internal/log.h'
exit $status
