# find_package(braze) gives the targets braze::braze (shared) and braze::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/braze-targets.cmake)
