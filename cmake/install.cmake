# What `make install` puts under the prefix, or what goes into a Python wheel.
if(SKBUILD)
  # A wheel cannot hold the links that a versioned library comes with.
  set_property(TARGET braze_shared PROPERTY VERSION)
  set_property(TARGET braze_shared PROPERTY SOVERSION)
  install(TARGETS braze_shared braze_python ${mpi_module} DESTINATION braze)
  install(TARGETS braze_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/braze)

set_target_properties(braze_shared PROPERTIES EXPORT_NAME braze)
set_target_properties(braze_static PROPERTIES EXPORT_NAME static)
install(TARGETS braze_shared braze_static EXPORT braze INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS braze_cli ${mpi_module} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES include/braze.h TYPE INCLUDE)
install(FILES tools/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME braze)
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(TARGET braze_cli POST_BUILD BYPRODUCTS braze.1
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:braze_cli> -DOUTPUT=braze.1
            -P ${PROJECT_SOURCE_DIR}/cmake/manual.cmake)
  install(FILES ${PROJECT_BINARY_DIR}/braze.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

install(EXPORT braze NAMESPACE braze:: FILE braze-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(braze-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/braze-config.cmake ${PROJECT_BINARY_DIR}/braze-config-version.cmake DESTINATION ${package_dir})

# Paths are relative to the file itself, so the prefix may be chosen when installing, and moved afterwards.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/braze.pc.in braze.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/braze.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
