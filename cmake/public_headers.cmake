# The headers that are installed. Each is a promise.
# They include no other header of the project.
set(public_headers
  core/adapter.h core/argument.h core/blob.h core/builder.h core/context.h core/device.h
  core/dtype.h core/half.h core/error.h core/examples.h core/sys/memory.h core/operator.h core/operands.h core/export.h
  core/parallel.h core/random.h core/registry.h core/schema.h core/scratch.h core/shape.h
  core/shapes.h core/tensor.h core/sys/thread_pool.h core/view.h
  operators/families.h
  proto/defs.h proto/doppio.proto proto/net_file.h
  workspace/backward.h workspace/builtins.h workspace/net.h workspace/net_options.h
  workspace/plan.h workspace/workspace.h workspace/operators/families.h
  workspace/operators/files.h
  workspace/c_api.h workspace/load.h workspace/predictor.h workspace/session.h
  workspace/check/assertions.h workspace/check/check.h workspace/compile/compile.h workspace/distributed/job.h
  workspace/inference_form.h workspace/io/tensor_files.h workspace/kfac/tags.h
  workspace/function/function.h workspace/math/functions.h workspace/math/symbol.h workspace/math/transforms.h
  workspace/layers/layers.h workspace/layers/model.h workspace/inspect/summary.h
  workspace/interrupt.h workspace/run_operator.h workspace/io/tensor_text.h workspace/train/fit.h
  workspace/inspect/benchmark.h workspace/inspect/manual.h
  workspace/transform/compress.h workspace/transform/convert.h workspace/transform/quantize.h
  workspace/policy/slot_policy.h workspace/policy/tensor_spec.h workspace/train/batches.h
  workspace/train/loss.h workspace/transform/fine_tuning.h
  workspace/train/checkpoint.h workspace/train/options.h workspace/train/predict.h workspace/train/trainer.h)
