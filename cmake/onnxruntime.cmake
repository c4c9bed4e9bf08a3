# libonnxruntime.so: onnxruntime's C ABI over libbraze.so. It is installed in Braze's own folder, never over the real one.
file(GLOB onnxruntime_sources CONFIGURE_DEPENDS src/onnxruntime/*.c)
add_library(braze_onnxruntime SHARED ${onnxruntime_sources})
# The shared library comes first, so the static one gives only what that hides: parts of base/ and os/.
target_link_libraries(braze_onnxruntime PRIVATE braze_shared braze_static)
set_target_properties(braze_onnxruntime PROPERTIES OUTPUT_NAME onnxruntime SOVERSION 1
                      INSTALL_RPATH "$ORIGIN;$ORIGIN/.." BUILD_WITH_INSTALL_RPATH ON)
add_dependencies(braze_cli braze_onnxruntime)

# A linked program asks for the symbol version of the very release that it was built with. An empty node for each
# release satisfies the loader, and the symbols themselves, which have no version, then match any.
set(nodes "")
foreach(minor RANGE 0 32)
  foreach(patch RANGE 0 9)
    string(APPEND nodes "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
set(versions ${PROJECT_BINARY_DIR}/onnxruntime.map)
file(CONFIGURE OUTPUT ${versions} CONTENT "${nodes}")
set_property(TARGET braze_onnxruntime PROPERTY LINK_DEPENDS ${versions})
# It uses the libbraze.so that it came with, whatever LD_LIBRARY_PATH says.
target_link_options(braze_onnxruntime PRIVATE LINKER:--version-script=${versions} LINKER:--disable-new-dtags)
# Some releases' soname has no number. The other library that `braze exec` preloads answers to that one, so that the
# loader does not go on to the real library.
set_property(TARGET braze_redirect PROPERTY LINK_DEPENDS ${versions})
target_link_options(braze_redirect PRIVATE LINKER:--version-script=${versions} LINKER:-soname,libonnxruntime.so)

if(SKBUILD)
  # A wheel cannot hold links.
  foreach(name libonnxruntime.so libonnxruntime.so.1)
    install(PROGRAMS $<TARGET_FILE:braze_onnxruntime> DESTINATION braze RENAME ${name})
  endforeach()
else()
  install(TARGETS braze_onnxruntime DESTINATION ${CMAKE_INSTALL_LIBDIR}/braze)
endif()
