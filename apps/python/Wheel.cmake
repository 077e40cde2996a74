# What a wheel holds besides the Python sources. The package's folder is laid out like an install
# prefix, with bin/ and lib/twinrank/, so that the command finds its plug-ins as it does elsewhere.

add_custom_target(twinrank-wheel)

# wheel_part(TARGET FOLDER). The target keeps the paths of the libraries that it was built with.
function(wheel_part target folder)
  if(TARGET ${target})
    add_dependencies(twinrank-wheel ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${target} DESTINATION ${folder} COMPONENT wheel)
  endif()
endfunction()

wheel_part(_native twinrank)
wheel_part(twinrank twinrank/bin)
wheel_part(twinrank-cuda twinrank/lib/twinrank)
wheel_part(twinrank-mpi twinrank/lib/twinrank)
install(FILES _twinrank_command.py DESTINATION . COMPONENT wheel)

if(TARGET twinrank-cuda)
  # Where pip puts NVIDIA's CUDA 13 runtime, CUDA 12 runtime and NCCL.
  set(folders cu13 cuda_runtime nccl)
  list(TRANSFORM folders REPLACE ".+" "$ORIGIN/../../../nvidia/\\0/lib")
  set_property(TARGET twinrank-cuda APPEND PROPERTY INSTALL_RPATH ${folders})
endif()
