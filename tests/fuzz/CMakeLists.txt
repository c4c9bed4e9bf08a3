# The targets are a library, so that test_fuzz_seeds replays them with any compiler.
add_library(fuzz_targets STATIC cache.c convert.c mutate.c readers.c run.c)
target_include_directories(fuzz_targets PUBLIC .)
target_compile_definitions(fuzz_targets PUBLIC SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")
target_link_libraries(fuzz_targets PUBLIC braze_static)

target_link_libraries(test_formats PRIVATE fuzz_targets) # for the seeds
add_executable(fuzz_sweep sweep.c)
foreach(name fuzz_sweep test_faults test_fuzz_seeds test_runtime test_state test_training test_vendor_faults
  test_workspace)
  target_sources(${name} PRIVATE allocations.c)
  target_link_libraries(${name} PRIVATE fuzz_targets)
  target_link_options(${name} PRIVATE LINKER:--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=free)
endforeach()

target_sources(test_faults PRIVATE writes.c)
add_library(failing_writes MODULE writes.c)

# There is a target for each folder of seeds.
if(BRAZE_SANITIZE MATCHES fuzzer-no-link)
  file(GLOB names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/seeds seeds/*)
  add_custom_target(fuzzers DEPENDS fuzz_sweep)
  foreach(name ${names})
    add_executable(fuzz_${name} main.c)
    target_compile_definitions(fuzz_${name} PRIVATE TARGET=fuzz_${name})
    target_link_libraries(fuzz_${name} PRIVATE fuzz_targets)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${name})
  endforeach()
else()
  add_library(fuzz_main OBJECT main.c) # so that it is checked
endif()
