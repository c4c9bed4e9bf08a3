#!/bin/sh
# usage: venv.sh FOLDER REQUIREMENTS
# Makes a Python environment in FOLDER and installs REQUIREMENTS there, unless that was done since they last changed.
set -eu

done_mark="$1/installed-$(cksum <"$2" | cut -d ' ' -f 1)"
[ ! -e "$done_mark" ] || exit 0
echo "Installing $2 into $1"
[ -x "$1/bin/pip" ] || python3 -m venv "$1"
"$1/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$2"
touch "$done_mark"
