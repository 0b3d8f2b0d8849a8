#!/bin/sh
# Install gpuenv for this user, with no root, then run it with any further arguments.
#
#     ./install.sh [--from PATH|WHEEL|GIT-URL] [install --rocm ...]
#     ./install.sh --uninstall
#
# One pair of braces holds the whole script, so a copy that was cut off does nothing.
{
set -eu

fail() {
    printf 'error: %s\n' "$1" >&2
    exit "${2:-1}"
}

# scripts/release fills in these three, which makes the script work from any URL.
wheel_name='' wheel_sha256=''
wheel_base64() { :; }
script_url=''
[ ! -f "$0" ] || script_url=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)/${0##*/}

# Sets `source` to what pip should install. The project is not on PyPI, so never a bare name.
find_source() {
    case $1 in
        git+*) source=$1 ;;
        *://*.whl | *://*.tar.gz | *://*.whl[?#]* | *://*.tar.gz[?#]*) source=$1 ;;
        *://*) source=git+$1 ;;
        /*) source=$1 ;;
        ?*) source=$PWD/$1 ;;
        *)
            source=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
            [ -n "$wheel_name" ] || { [ -f "$0" ] && [ -f "$source/installer/gpuenv/__init__.py" ]; } ||
                fail "this copy of the script carries no gpuenv. Run it in a clone, or name one with --from." 2
            [ -n "$wheel_name" ] || return 0
            source=$work/$wheel_name
            wheel_base64 | base64 -d >"$source" || :
            [ "$(sha256sum <"$source")" = "$wheel_sha256  -" ] || fail "the checksum of $wheel_name is wrong. Download this script again."
            ;;
    esac
    case $source in /*) [ -e "$source" ] || fail "$source does not exist. --from takes a path, a wheel or a git URL." 2 ;; esac
}

# An activated environment's Python may be deleted later, so its base is used.
find_python() {
    for name in ${GPUENV_PYTHON:+"$GPUENV_PYTHON"} python3 python3.13 python3.12 python3.11 python3.10 python3.14 python; do
        "$name" -I -c 'import sys, venv; sys.version_info < (3, 10) and sys.exit(1); print(sys._base_executable)' 2>/dev/null && return
    done
}

# Prints something that Python can run as pip. Debian and Ubuntu ship Python with neither pip nor
# ensurepip, but their pip wheel can be fetched and unpacked without root.
find_pip() {
    "$1" -I -c 'import ensurepip, pathlib; print(next(pathlib.Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")) / "pip")' 2>/dev/null && return
    "$1" -I -c 'import pathlib, pip; print(next(pathlib.Path(pip.__file__).parent.glob("__pip-runner__.py")))' 2>/dev/null && return
    set -- /usr/share/python-wheels/pip-*.whl
    if [ ! -f "$1" ] && ! command -v uv >/dev/null && command -v apt-get >/dev/null; then
        set -- -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work"
        (cd "$work" && mkdir -p lists/partial && { apt-get download python3-pip-whl ||
            { apt-get "$@" update && apt-get "$@" download python3-pip-whl; }; } && dpkg-deb -x ./*.deb .) >&2 || :
        set -- "$work"/usr/share/python-wheels/pip-*.whl
    fi
    [ -f "$1" ] && printf '%s/pip\n' "$1"
}

find_uv() {
    command -v uv && return
    python3 -m pip install --target "$work/uv" uv >&2 && echo "$work/uv/bin/uv" && return
    curl -fsSL https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL="$work/uv" sh >&2 && [ -x "$work/uv/uv" ] && echo "$work/uv/uv"
}

install_into() {
    if python=$(find_python) && pip=$(find_pip "$python"); then
        "$python" -I -m venv --without-pip "$1" && PIP_USER=0 "$1/bin/python" -I "$pip" install --disable-pip-version-check "$source"
    else
        # uv finds a Python that is new enough, or downloads one.
        uv=$(find_uv) && "$uv" venv --no-project --allow-existing --python "${python:->=3.10}" "$1" &&
            "$uv" pip install --python "$1/bin/python" "$source"
    fi
}

# Sets `login`, `token` and `query` to the parts of an HTTP URL that may be secret.
find_secrets() {
    login='' token='' query=''
    case $1 in http://* | https://* | git+http://* | git+https://*) ;; *) return 0 ;; esac
    rest=${1#*://}
    case ${rest%%/*} in
        *@*) login=${rest%%/*} && login=${login%@*} ;;
        \[*) ;;
        *:*[!0-9]*) login=${rest%%@*} ;; # What is no port is a password, with a slash in it.
    esac
    case $rest in */t/????????*/*) token=${rest#*/t/} && token=${token%%/*} ;; esac
    case $rest in *\?*) query=${rest#*\?} && query=${query%%#*} ;; esac
}

# Sets `line` to itself with $2 in the place of each $1.
replace() {
    done_so_far=''
    while :; do
        case $line in *"$1"*) done_so_far=$done_so_far${line%%"$1"*}$2 line=${line#*"$1"} ;; *) break ;; esac
    done
    line=$done_so_far$line
}

# Copies standard input without those secrets. pip and git print a login's parts by themselves, too.
without_secrets() {
    while IFS= read -r line || [ -n "$line" ]; do
        [ -z "$login" ] || { replace "$login@" '****@' && replace "//${login%%:*}:" '//****:' && replace ":${login#*:}@" ':****@'; }
        [ -z "$token" ] || replace "/t/$token" '/t/****'
        [ -z "$query" ] || replace "?$query" '?****'
        printf '%s\n' "$line"
    done
}

# Leaves the log in the new copy, and for `gpuenv self update`, where it came from and where its launcher is.
record_origin() {
    without_secrets <"$work/log" >"$new/gpuenv-install.log"
    printf '%s\n' "$origin" | without_secrets >"$new/gpuenv-origin"
    printf '%s\n' "$bin" >>"$new/gpuenv-origin"
    for file in "$new"/lib/python*/site-packages/gpuenv-*.dist-info/direct_url.json; do
        [ ! -f "$file" ] || { without_secrets <"$file" >"$work/url" && cp "$work/url" "$file"; }
    done
}

# A running gpuenv shares a lock on its copy's log.
is_running() {
    "$new/bin/python" -I -c 'import fcntl, sys
try: fcntl.flock(open(sys.argv[1], "a"), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError: sys.exit(0)
sys.exit(1)' "$1/gpuenv-install.log" 2>/dev/null
}

# Only folders that this script made hold the log. One that is running stays until the next update.
remove_other_copies() {
    for old in "$home"/env.*; do
        [ "$old" != "$new" ] && [ -f "$old/gpuenv-install.log" ] || continue
        { [ -n "$new" ] && is_running "$old"; } || rm -rf "$old"
    done
}

main() {
    [ "$(uname -s)" = Linux ] || fail "gpuenv runs on Linux and WSL2, not on $(uname -s)." 2
    home=${GPUENV_HOME:-${XDG_DATA_HOME:-$HOME/.local/share}/gpuenv} bin=${GPUENV_BIN_DIR:-$HOME/.local/bin} from='' new=''
    case $home in /*) ;; *) home=$PWD/$home ;; esac
    case $bin in /*) ;; *) bin=$PWD/$bin ;; esac
    case ${1-} in
        --uninstall)
            case $(readlink "$bin/gpuenv") in "$home"/*) rm "$bin/gpuenv" ;; esac
            remove_other_copies
            rmdir "$home" 2>/dev/null || :
            echo "gpuenv is removed. The environments that it set up keep working." >&2
            return
            ;;
        --from=?*) from=${1#--from=} && shift ;;
        --from*) [ -n "${2-}" ] || fail "--from needs a path, a wheel or a git URL." 2; from=$2 && shift 2 ;;
    esac
    work=$(mktemp -d)
    trap 'rm -rf "$work" ${new:+"$new"}' EXIT
    trap 'exit 130' INT TERM HUP
    find_source "$from"
    case $source in "$work"/*) origin=${GPUENV_SCRIPT_URL:-$script_url} ;; *) origin=$source ;; esac
    find_secrets "$origin"

    # The new copy is built beside the old one, which keeps working until the launcher is switched.
    mkdir -p "$home" "$bin"
    new=$(mktemp -d "$home/env.XXXXXX")
    echo "Installing gpuenv into $home" >&2
    { install_into "$new" && "$new/bin/gpuenv" --version; } </dev/null >"$work/log" 2>&1 || {
        tail -n 15 "$work/log" | without_secrets >&2
        fail "gpuenv could not be installed. It needs Python 3.10 or newer, or uv, and a way to PyPI."
    }
    record_origin
    chmod 755 "$new"
    ln -sf "$new/bin/gpuenv" "$bin/gpuenv"
    trap - EXIT INT TERM HUP
    rm -rf "$work"
    remove_other_copies

    case ":$PATH:" in
        *":$bin:"*) ;;
        *) printf "To run gpuenv by name, add this to your shell's profile:\n  export PATH=\"%s:\$PATH\"\n" "$bin" >&2 ;;
    esac
    [ $# -gt 0 ] || set -- --version
    exec "$bin/gpuenv" "$@"
}

main "$@"
}