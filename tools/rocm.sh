#!/bin/sh
# usage: rocm.sh FOLDER
# Unpacks into FOLDER what the tests use of ROCm: the headers from Debian unstable, and hipRTC from conda-forge.
# It installs nothing on the system. Where a part cannot be had, the tests that need it are skipped.
set -u
mkdir -p "$1"
folder=$(cd "$1" && pwd)

compiler() {
    micromamba create --quiet --yes --prefix "$folder/conda" --channel conda-forge hip-runtime-amd=6.3.3 >/dev/null &&
        ln -sfn conda/lib "$folder/lib"
}

headers() {
    apt=$folder/apt
    mkdir -p "$apt/sources" "$apt/lists/partial" && touch "$apt/status" && cd "$apt" || return
    awk '/^$/ { exit } { sub(/^Suites:.*/, "Suites: unstable"); print }' /etc/apt/sources.list.d/debian.sources \
        >sources/unstable.sources || return
    set -- -qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$apt/sources" \
        -o "Dir::State::Lists=$apt/lists" -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt"
    apt-get "$@" update && apt-get "$@" download libamdhip64-dev librocblas-dev libmiopen-dev librccl-dev || return
    for package in *.deb; do
        echo "$package" && dpkg-deb --extract "$package" root || return
    done
    mv root/usr/include "$folder/include" && cd "$folder" && rm -r "$apt"
}

[ -e "$folder/lib" ] || compiler || echo "hipRTC is missing: it needs micromamba"
[ -e "$folder/include" ] || headers || echo "ROCm's headers are missing: they need Debian's apt"
