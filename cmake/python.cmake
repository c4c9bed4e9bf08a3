# The Python extension, if there are headers to build it against. It keeps to the stable ABI, so any Python from 3.10 on
# loads it, whichever one's headers these are.
option(BRAZE_PYTHON "Build the Python extension, if Python's headers are found" ON)
if(SKBUILD)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
elseif(BRAZE_PYTHON AND NOT CMAKE_CROSSCOMPILING)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
endif()
# A free-threaded Python has no stable ABI.
if(Python_Development.Module_FOUND AND (SKBUILD OR NOT Python_SOABI MATCHES "^cpython-[0-9]+t"))
  file(GLOB python_sources CONFIGURE_DEPENDS src/python/*.c)
  add_library(braze_python MODULE ${python_sources})
  target_include_directories(braze_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
  target_link_libraries(braze_python PRIVATE braze_shared)
  # It uses the library beside it, wherever the two are moved and whatever LD_LIBRARY_PATH says.
  target_link_options(braze_python PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(braze_python PROPERTIES PREFIX "" OUTPUT_NAME _braze SUFFIX .abi3.so
                        INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
  # Whoever builds the command gets all that a checkout offers.
  add_dependencies(braze_cli braze_python)
endif()
