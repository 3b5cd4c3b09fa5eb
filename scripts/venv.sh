#!/usr/bin/env bash
# Usage: venv.sh FOLDER PIP_ARGUMENTS...
# Makes a virtual environment on the Python in .python-version, or a later one, and installs into it.
# shellcheck source=scripts/host.sh
. "$(dirname "$0")/host.sh"

version=$(cat "$(dirname "$0")/../.python-version")
is_recent() { "$1" -c "import ensurepip, sys; sys.exit(sys.version_info < (${version/./, }))" 2>/dev/null; }

find_python() {
    local name
    for name in ${PYTHON:-python3 python$version}; do
        if is_recent "$name"; then
            echo "$name"
            return
        fi
    done
    return 1
}

folder=$1
shift
if ! is_recent "$folder/bin/python" || ! "$folder/bin/python" -m pip --version >/dev/null 2>&1; then
    python=$(find_python) || fail "Python $version or later is needed. Install it, or name it in PYTHON."
    "$python" -m venv --clear "$folder"
fi
say "Installing into $folder."
"$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
