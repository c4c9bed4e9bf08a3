#!/bin/sh
# usage: need.sh PACKAGE...
# Installs those of the Debian packages that are missing or, without the right to, prints the line that does.
set -eu

# Asks for the thing itself, since it may have come from elsewhere than apt.
present() {
    case $1 in
    gcc) command -v "${CC:-cc}" ;;
    libc6-dev) has_header stdio.h ;;
    libcmocka-dev) has_header cmocka.h ;;
    libstb-dev) has_header stb/stb_image.h ;;
    libvips42) /sbin/ldconfig -p | grep libvips.so.42 ;;
    gcc-aarch64-linux-gnu) command -v aarch64-linux-gnu-gcc ;;
    libc6-dev-arm64-cross) test -f /usr/aarch64-linux-gnu/include/stdio.h ;;
    libopenmpi-dev) command -v mpicc ;;
    openmpi-bin) command -v mpirun ;;
    qemu-user) command -v qemu-aarch64 ;;
    python3-venv) python3 -c 'import ensurepip, venv' ;;
    python3-dev) test -f "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

has_header() { echo "#include <$1>" | "${CC:-cc}" -E -; }

missing=
for package; do
    present "$package" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Install what your system has for these Debian packages, then try again:$missing" >&2
    exit 1
fi
install="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends$missing"
if [ "$(id -u)" = 0 ]; then
    echo "Installing$missing"
    sh -c "$install" >/dev/null
elif sudo -n true 2>/dev/null; then
    echo "Installing$missing"
    sudo -n sh -c "$install" >/dev/null
else
    printf 'Some packages are missing. Run this, then try again:\n' >&2
    printf '    sudo apt-get update && sudo apt-get install -y%s\n' "$missing" >&2
    exit 1
fi
