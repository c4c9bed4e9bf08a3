# Libraries that stand in for a GPU's, in build/stand_in/SET. BRAZE_LIBRARY_PATH selects a set. They are never installed.
add_custom_target(stand_ins)
function(add_stand_in set name version)
  set(target stand_in_${set}_${name})
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in/${set})
  target_compile_options(${target} PRIVATE -Wno-missing-prototypes -fno-sanitize=thread) # it cannot follow fibres
  target_compile_definitions(${target} PRIVATE $<$<STREQUAL:${set},hip>:STAND_IN_HIP> STAND_IN_CC="${CMAKE_C_COMPILER}"
                             $<$<STREQUAL:${set},cuda12>:STAND_IN_TOOLKIT=12>
                             STAND_IN_DRIVER="${PROJECT_BINARY_DIR}/stand_in/cuda/libcuda.so.1"
                             STAND_IN_FOLDER="${PROJECT_BINARY_DIR}/stand_in/kernels")
  target_link_libraries(${target} PRIVATE ${system_libraries})
  add_dependencies(stand_ins ${target})
endfunction()

set(twins ${CMAKE_CURRENT_BINARY_DIR}/twins_text.c)
add_custom_command(OUTPUT ${twins} DEPENDS twins.cuh
  COMMAND ${CMAKE_COMMAND} -DINPUT=${CMAKE_CURRENT_SOURCE_DIR}/twins.cuh -DOUTPUT=${twins} -DNAME=stand_in_twins
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)

add_stand_in(cuda cuda 1 cuda.c driver.c faults.c fibres.c twins.c)
add_stand_in(cuda nvrtc 13 compiler.c ${twins})
add_stand_in(cublas cublasLt 13 cublas.c)
add_stand_in(cudnn cudnn 9 cudnn.c)
add_stand_in(cuda12 nvrtc 12 compiler.c ${twins})
add_stand_in(cuda12 cublasLt 12 cublas.c)
foreach(name cuda_nvrtc cublas_cublasLt cudnn_cudnn cuda12_nvrtc cuda12_cublasLt)
  target_link_libraries(stand_in_${name} PRIVATE stand_in_cuda_cuda)
endforeach()
add_stand_in(hip amdhip64 6 hip.c driver.c faults.c fibres.c)
add_stand_in(hip hiprtc 6 compiler.c ${twins})
add_stand_in(hip rocblas 4 rocblas.c)
add_stand_in(hip MIOpen 1 miopen.c)
foreach(name hiprtc rocblas MIOpen)
  target_link_libraries(stand_in_hip_${name} PRIVATE stand_in_hip_amdhip64)
endforeach()
add_stand_in(old amdhip64 5 old.c)
add_stand_in(old cudnn 8 old.c)
if(MPI_C_FOUND)
  add_stand_in(nccl nccl 2 nccl.c)
  target_link_libraries(stand_in_nccl_nccl PRIVATE stand_in_cuda_cuda MPI::MPI_C)
  add_stand_in(rccl rccl 1 nccl.c)
  target_link_libraries(stand_in_rccl_rccl PRIVATE stand_in_hip_amdhip64 MPI::MPI_C)
endif()
