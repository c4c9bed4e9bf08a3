# What `braze exec` hands to a program, apart from libonnxruntime: the redirection of dlopen, and the Python package.
add_library(braze_redirect MODULE src/os/preload/redirect.c)
target_link_libraries(braze_redirect PRIVATE ${CMAKE_DL_LIBS})
# It is loaded into other programs, and needs its tail call, whatever the type of the build.
set_target_properties(braze_redirect PROPERTIES OUTPUT_NAME braze-redirect LINK_OPTIONS "")
target_compile_options(braze_redirect PRIVATE -O2 -fno-sanitize=all)
add_dependencies(braze_cli braze_redirect)

if(SKBUILD)
  install(TARGETS braze_redirect DESTINATION braze)
  return()
endif()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/python SYMBOLIC)

# As in a wheel, Braze's own folder is the package. No interpreter sees it but through `braze exec`.
set(own_dir ${CMAKE_INSTALL_LIBDIR}/braze)
install(TARGETS braze_redirect DESTINATION ${own_dir})
install(DIRECTORY python/braze/ DESTINATION ${own_dir} PATTERN __pycache__ EXCLUDE)
if(TARGET braze_python)
  set_property(TARGET braze_python APPEND PROPERTY INSTALL_RPATH $ORIGIN/..)
  install(TARGETS braze_python DESTINATION ${own_dir})
endif()
