# Links for manylinux_2_28, to what scripts/build-wheel-libraries has put in DOPPIO_PORTABLE_LIBRARIES. No flag of the
# compiler changes, so the objects are the tested ones, and ccache has them.

set(portable ${DOPPIO_PORTABLE_LIBRARIES})

# Each binary gets a private copy, so that none can meet another package's Protobuf, glog or gflags.
function(doppio_link_statically target archive)
  set_target_properties(${target} PROPERTIES IMPORTED_CONFIGURATIONS RELEASE
                        IMPORTED_LOCATION_RELEASE ${portable}/lib/${archive})
endfunction()
doppio_link_statically(fmt::fmt libfmt.a)
doppio_link_statically(gflags libgflags.a)
doppio_link_statically(glog::glog libglog.a)
doppio_link_statically(protobuf::libprotobuf libprotobuf.a)
add_link_options(LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed)

set(sysroot ${portable}/system/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu/sysroot)
add_link_options(--sysroot=${sysroot} -B${sysroot}/usr/lib64 -L${sysroot}/usr/lib64 -L${portable}/system/lib
                 LINKER:-rpath-link,${sysroot}/lib64:${portable}/system/lib)
# The C++ runtime stays the system's, which plugins share. Only what GCC 7's lacks, such as std::filesystem, comes from
# the compiler's archive.
set(CMAKE_CXX_STANDARD_LIBRARIES "-lstdc++ -l:libstdc++.a ${portable}/lib/libnewer_glibc.a -lpthread -ldl")

install(DIRECTORY ${portable}/licenses DESTINATION ${SKBUILD_METADATA_DIR})
