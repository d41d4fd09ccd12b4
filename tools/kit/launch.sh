# shellcheck shell=bash
# Sourced by tools/bench, tools/cluster and tools/demo, which may start on a machine with no Python.

# launch NAME [ARGUMENT...] runs the package kit.NAME.
launch() {
    local name=$1 tools python=/usr/bin/python3 # The one that sees the system's boto3.
    shift
    tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
    if [[ $name == demo ]]; then
        [[ -x $python ]] || "$tools/install-deps" demo >&2
    else
        "$python" -c 'import boto3' 2>/dev/null || "$tools/install-deps" servers >&2
    fi
    PYTHONPATH=$tools PYTHONSAFEPATH=1 exec "$python" -m "kit.$name" "$@"
}
