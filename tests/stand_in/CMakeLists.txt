# Libraries that stand in for a GPU's, in build/stand_in/SET. BRAZE_LIBRARY_PATH selects a set. They are never installed.
add_custom_target(stand_ins)
function(add_stand_in set name version)
  set(target stand_in_${set}_${name})
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in/${set})
  target_compile_options(${target} PRIVATE -Wno-missing-prototypes)
  target_compile_definitions(${target} PRIVATE $<$<STREQUAL:${set},hip>:STAND_IN_HIP> STAND_IN_CC="${CMAKE_C_COMPILER}"
                             STAND_IN_FOLDER="${PROJECT_BINARY_DIR}/stand_in/kernels")
  target_link_libraries(${target} PRIVATE ${system_libraries})
  add_dependencies(stand_ins ${target})
endfunction()

add_stand_in(cuda cuda 1 cuda.c driver.c fibres.c)
add_stand_in(cuda nvrtc 13 compiler.c)
add_stand_in(old cudnn 8 old_cudnn.c)
