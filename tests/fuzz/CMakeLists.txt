# The targets are a library, so that test_fuzz_seeds replays them with any compiler.
add_library(fuzz_targets STATIC readers.c run.c)
target_include_directories(fuzz_targets PUBLIC .)
target_compile_definitions(fuzz_targets INTERFACE SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")
target_link_libraries(fuzz_targets PUBLIC braze_static)

target_link_libraries(test_formats PRIVATE fuzz_targets) # for the seeds
foreach(name test_fuzz_seeds test_runtime test_training test_vendor_faults)
  target_sources(${name} PRIVATE allocations.c)
  target_link_libraries(${name} PRIVATE fuzz_targets)
  target_link_options(${name} PRIVATE LINKER:--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=free)
endforeach()

if(BRAZE_SANITIZE MATCHES fuzzer-no-link)
  foreach(name model npy npz safetensors pb run)
    add_executable(fuzz_${name} main.c)
    target_compile_definitions(fuzz_${name} PRIVATE TARGET=fuzz_${name})
    target_link_libraries(fuzz_${name} PRIVATE fuzz_targets)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endforeach()
else()
  add_library(fuzz_main OBJECT main.c) # so that it is checked
endif()
