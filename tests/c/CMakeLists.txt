# Each test_NAME.c is a program. The other files here are shared by all of them.
find_library(CMOCKA cmocka REQUIRED)
file(GLOB programs CONFIGURE_DEPENDS test_*.c)
file(GLOB support CONFIGURE_DEPENDS *.c)
list(FILTER support EXCLUDE REGEX "/test_[^/]*$")

add_library(test_support STATIC ${support})
target_link_libraries(test_support PUBLIC braze_static ${CMOCKA})
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# A program that asks for a GPU has the label "gpu", and runs again on the stand-ins under the label "stand_in".
set(test_windows_filter "gpu *")
set(test_recurrence_filter "gpu_*")
function(add_stand_in_test name vendor wave order)
  set(test ${name}_${vendor}_${wave}_${order})
  set(folders ${PROJECT_BINARY_DIR}/stand_in/${vendor})
  if(vendor STREQUAL cuda AND name MATCHES "^test_(vendor_|windows)")
    string(APPEND folders :${PROJECT_BINARY_DIR}/stand_in/cublas:${PROJECT_BINARY_DIR}/stand_in/cudnn)
  endif()
  add_test(NAME ${test} COMMAND ${name} ${${name}_filter})
  set_tests_properties(${test} PROPERTIES LABELS "stand_in;slow" ENVIRONMENT
    "BRAZE_LIBRARY_PATH=${folders};STAND_IN_WAVE=${wave};STAND_IN_ORDER=${order}")
  # GCC 12's leak checker crashes on the thread-local variables of a library that was opened at run time.
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=intercept_tls_get_addr=0)
endfunction()
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  file(STRINGS ${program} uses_gpu REGEX "\"(cuda|gpu)\"")
  if(uses_gpu)
    set_tests_properties(${name} PROPERTIES LABELS gpu)
    add_dependencies(${name} stand_ins)
    add_stand_in_test(${name} cuda 32 forward)
    if(NOT name STREQUAL test_vendor_faults) # to which the wave size makes no difference
      add_stand_in_test(${name} hip 32 reverse)
    endif()
    add_stand_in_test(${name} hip 64 forward)
  endif()
endforeach()

# Each choice of a tensor-core kernel takes the host's compiler a quarter of a second, so these try only some.
set(test_decoding_filter "unpacked: *")
foreach(name test_tensor_cores test_decoding test_gpu_codes)
  add_stand_in_test(${name} cuda 32 reverse)
  set_property(TEST ${name}_cuda_32_reverse APPEND PROPERTY ENVIRONMENT STAND_IN_CAPABILITY=80)
endforeach()
add_test(NAME test_decoding_sm_90 COMMAND test_decoding ${test_decoding_filter})
set_tests_properties(test_decoding_sm_90 PROPERTIES LABELS slow ENVIRONMENT TEST_TARGET=sm_90)
set_property(TEST test_decoding_cuda_32_reverse test_decoding_sm_90 APPEND PROPERTY ENVIRONMENT TEST_CHOICE_STEP=8)
set_property(TEST test_tensor_cores_cuda_32_forward test_tensor_cores_cuda_32_reverse test_branches_cuda_32_forward
  test_gpu_codes_cuda_32_forward test_gpu_codes_cuda_32_reverse
  APPEND PROPERTY ENVIRONMENT TEST_CHOICE_STEP=24)
foreach(target sm_75 sm_86 sm_90)
  add_test(NAME test_gpu_codes_${target} COMMAND test_gpu_codes)
  set_tests_properties(test_gpu_codes_${target} PROPERTIES LABELS slow
    ENVIRONMENT "TEST_TARGET=${target};TEST_CHOICE_STEP=64")
endforeach()
foreach(target sm_75 sm_86 sm_120)
  add_test(NAME test_tensor_cores_${target} COMMAND test_tensor_cores "*ragged*")
  set_tests_properties(test_tensor_cores_${target} PROPERTIES LABELS slow
    ENVIRONMENT "TEST_TARGET=${target};TEST_CHOICE_STEP=16")
endforeach()

# The stand-ins build generated source as C. These put it through the vendors' own compilers, where they are installed.
foreach(name test_fuser test_fuser_scalars test_fuser_structured)
  foreach(target sm_90 gfx942)
    add_test(NAME ${name}_${target} COMMAND ${name})
    set_tests_properties(${name}_${target} PROPERTIES LABELS slow ENVIRONMENT TEST_TARGET=${target}
      SKIP_REGULAR_EXPRESSION "SKIPPED")
  endforeach()
endforeach()
foreach(name test_windows test_recurrence)
  foreach(target sm_90 gfx942)
    add_test(NAME ${name}_${target} COMMAND ${name} ${${name}_filter})
    set_tests_properties(${name}_${target} PROPERTIES LABELS slow ENVIRONMENT TEST_TARGET=${target})
  endforeach()
endforeach()
foreach(name test_branches test_hopper)
  add_test(NAME ${name}_sm_90 COMMAND ${name})
  set_tests_properties(${name}_sm_90 PROPERTIES LABELS slow ENVIRONMENT TEST_TARGET=sm_90)
endforeach()

add_test(NAME test_faults_all COMMAND test_faults all)
set_tests_properties(test_faults_all PROPERTIES LABELS slow)

foreach(name operators overhead)
  add_executable(${name} ${PROJECT_SOURCE_DIR}/bench/${name}.c)
  target_link_libraries(${name} PRIVATE braze_static)
endforeach()

# A benchmark and a tool, which borrow the harness.
foreach(path bench/fused_kernels tools/fit_tiles)
  get_filename_component(name ${path} NAME)
  add_executable(${name} ${PROJECT_SOURCE_DIR}/${path}.c)
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE test_support)
endforeach()

# No test touches the user's cache.
get_property(tests DIRECTORY PROPERTY TESTS)
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT BRAZE_CACHE=off)
