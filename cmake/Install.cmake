# What `cmake --install` and CPack give: the command, its plug-ins, and the libraries as a package.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The component "libraries" is all that a C++ program needs. The release tests install it alone.
foreach(name IN ITEMS core simulate cuda data validate)
  install(TARGETS twinrank_${name} EXPORT twinrank COMPONENT libraries
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY ${name}/include/ TYPE INCLUDE COMPONENT libraries PATTERN internal EXCLUDE)
endforeach()

# The command looks for its plug-ins in ../lib/twinrank. Each installed binary keeps the run-time
# paths of the libraries that it was linked with, such as CUDA's. It is built with those paths too.
# Otherwise CMake would make room to rewrite them by adding an empty entry, which has the dynamic
# linker search the working folder.
foreach(target IN ITEMS twinrank twinrank-cuda twinrank-mpi)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
    install(TARGETS ${target} LIBRARY DESTINATION lib/twinrank)
  endif()
endforeach()

# What `./dev build` makes: all that is installed and the emulator, but no tests or benchmarks.
add_custom_target(programs)
foreach(target IN ITEMS twinrank twinrank-cuda twinrank-mpi twinrank-emulate twinrank-audit-ptx)
  if(TARGET ${target})
    add_dependencies(programs ${target})
  endif()
endforeach()

install(FILES README.md CHANGELOG.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY apps/examples DESTINATION ${CMAKE_INSTALL_DOCDIR}/apps)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/twinrank)
install(EXPORT twinrank NAMESPACE twinrank:: FILE twinrank-targets.cmake DESTINATION ${package_folder}
        COMPONENT libraries)
# A later release serves a program that was written for any earlier one.
write_basic_package_version_file(twinrank-config-version.cmake COMPATIBILITY AnyNewerVersion)
string(REGEX MATCH "^[0-9]+" fmt_major_version ${fmt_VERSION})
configure_file(cmake/twinrank-config.cmake.in twinrank-config.cmake @ONLY)
install(FILES cmake/Conda.cmake cmake/Dependencies.cmake ${PROJECT_BINARY_DIR}/twinrank-config.cmake
              ${PROJECT_BINARY_DIR}/twinrank-config-version.cmake
        DESTINATION ${package_folder} COMPONENT libraries)

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)
