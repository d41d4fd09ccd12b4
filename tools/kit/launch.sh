# shellcheck shell=bash
# Sourced by tools/bench and tools/demo, which may start on a machine with no Python.

# launch NAME [ARGUMENT...] runs the package kit.NAME.
launch() {
    local name=$1 tools
    shift
    tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
    command -v python3 >/dev/null || "$tools/install-deps" "$name" >&2
    PYTHONPATH=$tools PYTHONSAFEPATH=1 exec python3 -m "kit.$name" "$@"
}
