#!/bin/sh
# Builds the CPU's kernel tests for Arm64 in FOLDER, and runs them under qemu. Usage: tools/arm.sh FOLDER [JOBS]
set -eu
mkdir -p "$1/apt/lists/partial"
folder=$(cd "$1" && pwd)
tests="test_cpu_fuser test_simd test_simd_integers test_vector_math"

# cmocka for Arm64 is unpacked here, from package lists of its own, so that the system gains no second architecture.
if [ ! -d "$folder/root" ]; then
    apt="apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State=$folder/apt"
    apt="$apt -o Dir::State::status=/dev/null -o Dir::Cache=$folder/apt -o APT::Sandbox::User=$(id -un)"
    (cd "$folder/apt" && $apt update && $apt download libcmocka0 libcmocka-dev)
    for package in "$folder"/apt/*.deb; do dpkg-deb -x "$package" "$folder/root"; done
fi

cmake -S . -B "$folder" --log-level=WARNING -DBRAZE_TESTS=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_C_FLAGS="-isystem $folder/root/usr/include" \
    -DCMOCKA="$folder/root/usr/lib/aarch64-linux-gnu/libcmocka.so"
for test in $tests; do
    cmake --build "$folder" --parallel "${2:-1}" --target "$test"
    qemu-aarch64 -L /usr/aarch64-linux-gnu "$folder/tests/c/$test"
done
