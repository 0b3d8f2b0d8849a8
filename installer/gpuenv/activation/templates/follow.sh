# shellcheck shell=sh disable=SC2329,SC3044,SC2154
# Another venv's script replaces `deactivate` and knows nothing of gpuenv's variables. But like conda, it calls
# `hash` whenever it has changed PATH, and a function of that name gets to look first.

_gpuenv_follow() {
    if [ -n "${_GPUENV_UNDO-}" ] && [ "$_gpuenv_entered" != "${_OLD_VIRTUAL_PATH-}" ]; then
        eval "$_GPUENV_UNDO"
        unset _GPUENV_UNDO
    fi
    if [ -n "${_GPUENV_UNDO-}" ] || [ -z "${_gpuenv_conda-}" ]; then return 0; fi
    # shellcheck disable=SC3013
    if ! [ "${CONDA_PREFIX-}" -ef "$_gpuenv_conda" ]; then
        _gpuenv_forget_conda
        _gpuenv_unfollow
    elif [ -z "${_OLD_VIRTUAL_PATH-}" ] && [ -f "$_gpuenv_conda/etc/gpuenv/activate.sh" ]; then
        # shellcheck disable=SC1091
        . "$_gpuenv_conda/etc/gpuenv/activate.sh" # The venv above this conda environment is gone.
    fi
}

# conda works out the next environment's PATH before it runs this one's hooks, which brings the entry back.
_gpuenv_forget_conda() {
    if [ -n "${_gpuenv_conda-}" ]; then eval "$_gpuenv_conda_path_undo"; fi
    unset _gpuenv_conda _gpuenv_conda_path_undo
}

_gpuenv_unfollow() {
    [ -z "${_gpuenv_conda-}" ] || return 0
    eval "$_gpuenv_hooks_undo"
    unset _gpuenv_entered _gpuenv_hooks_undo
    unset -f _gpuenv_follow _gpuenv_forget_conda _gpuenv_unfollow
}

# The user's own alias or function of that name stays.
_gpuenv_hook() {
    if alias "$1" >/dev/null 2>&1; then return 0; fi
    if [ -z "${BASH_VERSION-}${ZSH_VERSION-}" ]; then
        eval "$1() { _gpuenv_follow; command $1 \"\$@\"; }"
    elif typeset -f "$1" >/dev/null; then
        return 0
    else
        # A tool that copies the shell's functions may leave out those with an underscore.
        eval "$1() { if typeset -f _gpuenv_follow >/dev/null; then _gpuenv_follow; fi; builtin $1 \"\$@\"; }"
    fi
    _gpuenv_hooks_undo="unset -f $1; $_gpuenv_hooks_undo"
}

if [ -z "${_gpuenv_hooks_undo+set}" ]; then
    _gpuenv_hooks_undo=''
    _gpuenv_hook hash
    if [ -n "${ZSH_VERSION-}" ]; then _gpuenv_hook rehash; fi
    # `undo` and `detach` delete the uv launcher, and bash would go on trying the path that it remembers.
    if [ -n "${BASH_VERSION-}" ] && ! shopt -q checkhash; then
        shopt -s checkhash
        _gpuenv_hooks_undo="shopt -u checkhash; $_gpuenv_hooks_undo"
    fi
fi
unset -f _gpuenv_hook
_gpuenv_entered=${_OLD_VIRTUAL_PATH-}
