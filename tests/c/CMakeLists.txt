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
