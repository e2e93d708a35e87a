# What `cmake --install` gives: the program, the library, and find_package(doppio).

include(CMakePackageConfigHelpers)

# Each of these is a promise. They include no other header of the project.
set(public_headers
  core/adapter.h core/argument.h core/blob.h core/builder.h core/context.h core/device.h
  core/dtype.h core/error.h core/examples.h core/memory.h core/operator.h core/operator_kind.h
  core/parallel.h core/random.h core/registry.h core/schema.h core/scratch.h core/shape.h
  core/shapes.h core/tensor.h core/view.h
  proto/defs.h proto/doppio.proto proto/net_file.h
  workspace/backward.h workspace/builtins.h workspace/net.h workspace/net_options.h
  workspace/plan.h workspace/workspace.h workspace/operators/files.h
  workspace/check/assertions.h workspace/check/check.h
  workspace/inference_form.h workspace/io/tensor_files.h workspace/kfac/tags.h
  workspace/layers/layers.h workspace/layers/model.h workspace/layers/summary.h
  workspace/policy/slot_policy.h workspace/policy/tensor_spec.h workspace/train/batches.h
  workspace/train/checkpoint.h workspace/train/options.h workspace/train/trainer.h)
foreach(header ${public_headers})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/doppio/${folder})
endforeach()
install(FILES ${schema}.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/doppio/proto)

install(TARGETS doppio EXPORT doppio INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS doppio_cli)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/doppio)
install(EXPORT doppio NAMESPACE doppio:: FILE doppio-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(doppio-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/doppio-config.cmake ${PROJECT_BINARY_DIR}/doppio-config-version.cmake
        DESTINATION ${package_folder})
