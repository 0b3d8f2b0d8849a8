#!/bin/sh
# Written by gpuenv, which replaces any edits. It runs the next uv on PATH, and adds the environment's guard to
# a `uv pip install` or `uv pip sync` that goes into that environment. Any other command passes as it is.
#
# Its variables have a prefix, because an assignment to one that the caller exported would reach uv.

_gpuenv_site=@SITE@
_gpuenv_guard=@GUARD@
_gpuenv_guard_url=@URL@

# Passes over every environment's launcher, since two of them would call each other for ever.
find_uv() {
    _gpuenv_rest=${PATH-}:
    while [ -n "$_gpuenv_rest" ]; do
        _gpuenv_uv=${_gpuenv_rest%%:*} _gpuenv_rest=${_gpuenv_rest#*:}
        _gpuenv_uv=${_gpuenv_uv:-.}/uv
        case $_gpuenv_uv in */etc/gpuenv/bin/uv) continue ;; esac
        # shellcheck disable=SC3013
        if [ -f "$_gpuenv_uv" ] && [ -x "$_gpuenv_uv" ] && ! [ "$_gpuenv_uv" -ef "$0" ]; then return 0; fi
    done
    # A program that finds this launcher counts on a uv, and gpuenv has one.
    _gpuenv_uv=$(command -v gpuenv) && _gpuenv_uv=$(readlink -f "$_gpuenv_uv") || return 1
    _gpuenv_uv=${_gpuenv_uv%/*}/uv
    [ -x "$_gpuenv_uv" ]
}

# Succeeds for an installing command, and sets _gpuenv_position to the number of its `install` or `sync`.
is_installing() {
    _gpuenv_position=0 _gpuenv_words='' _gpuenv_is_value=''
    for _gpuenv_word; do
        _gpuenv_position=$((_gpuenv_position + 1))
        if [ -n "$_gpuenv_is_value" ]; then _gpuenv_is_value='' && continue; fi
        case $_gpuenv_word in
            --directory | --project | --config-file | --cache-dir | --color | --cert | --allow-insecure-host | \
                --trusted-host | --python-preference | --python-fetch | --preview-features) _gpuenv_is_value=yes ;;
            -*) ;;
            *) _gpuenv_words="$_gpuenv_words $_gpuenv_word" ;;
        esac
        case $_gpuenv_words in
            ' pip install' | ' pip sync') return 0 ;;
            '' | ' pip') ;;
            *) return 1 ;;
        esac
    done
    return 1
}

# Runs `uv pip show` with those of the arguments that choose an environment. uv itself then weighs them against
# its variables and settings files, as it will for the install.
show_in_target() {
    _gpuenv_is_value=''
    for _gpuenv_word; do
        shift
        if [ -n "$_gpuenv_is_value" ]; then set -- "$@" "$_gpuenv_word" && _gpuenv_is_value='' && continue; fi
        # Short options may share a dash, as in -Up.
        while case $_gpuenv_word in -[Uqvn]?*) true ;; *) false ;; esac do _gpuenv_word=-${_gpuenv_word#-?}; done
        case ${_gpuenv_word%%=*} in
            -p | --python | -t | --target | --prefix | --directory | --project | --config-file | --cache-dir | \
                --python-preference) case $_gpuenv_word in *=*) ;; *) _gpuenv_is_value=yes ;; esac ;;
            -[pt]* | --system | --no-system | --no-config | --managed-python | --no-managed-python | -n | --no-cache) ;;
            *) continue ;;
        esac
        set -- "$@" "$_gpuenv_word"
    done
    # Any package of the environment will do to ask about.
    for _gpuenv_word in "$_gpuenv_site"/*.dist-info; do
        _gpuenv_word=${_gpuenv_word##*/}
        case $_gpuenv_word in [A-Za-z0-9]*) set -- "$@" "${_gpuenv_word%%-*}" && break ;; esac
    done
    "$_gpuenv_uv" pip show --color never "$@" 2>/dev/null </dev/null
}

targets_this_environment() {
    show_in_target "$@" | {
        while IFS= read -r _gpuenv_line; do
            # shellcheck disable=SC3013
            case $_gpuenv_line in 'Location: '*) [ "${_gpuenv_line#* }" -ef "$_gpuenv_site" ] && exit 0 ;; esac
        done
        exit 1
    }
}

# The start-up hook names the uv that `python -m uv` stands for.
_gpuenv_uv=${_GPUENV_UV-}
unset _GPUENV_UV
if [ -z "$_gpuenv_uv" ] && ! find_uv; then
    echo "uv: command not found. $0 only hands over to a uv on PATH; install one, as with 'pip install uv'." >&2
    exit 127
fi
if ! { [ -s "$_gpuenv_guard" ] && is_installing "$@" && targets_this_environment "$@"; }; then
    exec "$_gpuenv_uv" "$@"
fi

# An option replaces its variable, so the user's own files become options too. uv splits both at spaces.
set -f
for _gpuenv_word; do
    shift
    set -- "$@" "$_gpuenv_word"
    _gpuenv_position=$((_gpuenv_position - 1))
    [ "$_gpuenv_position" = 0 ] || continue
    for _gpuenv_file in "$_gpuenv_guard_url" ${UV_CONSTRAINT-}; do
        set -- "$@" "--constraints=$_gpuenv_file"
    done
    for _gpuenv_file in "$_gpuenv_guard_url" ${UV_BUILD_CONSTRAINT-}; do
        set -- "$@" "--build-constraints=$_gpuenv_file"
    done
done
exec "$_gpuenv_uv" "$@"
