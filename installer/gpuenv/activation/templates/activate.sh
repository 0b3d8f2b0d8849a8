# shellcheck shell=sh disable=SC2329
# Written by gpuenv, which replaces any edits. The environment's own activation sources this file.
# It uses builtins only. Each change adds its reversal to _GPUENV_UNDO, which deactivation evaluates.

_gpuenv_exported() {
    if [ -n "${ZSH_VERSION-}" ]; then
        eval "[[ \${(t)$1} == *export* ]]"
    else
        case ${BASH_VERSION-} in
            4.[4-9]* | [5-9]*) eval "[[ \${$1@a} == *x* ]]" ;;
            *) : ;; # This shell cannot tell without starting a process.
        esac
    fi
}

_gpuenv_save() {
    if eval "[ -z \"\${$1+set}\" ]"; then
        _GPUENV_UNDO="unset $1; ${_GPUENV_UNDO-}"
        return 0
    fi
    eval "_GPUENV_OLD_$1=\$$1"
    if [ -n "$_gpuenv_inheritable" ]; then export "_GPUENV_OLD_$1"; fi
    _GPUENV_UNDO="$1=\$_GPUENV_OLD_$1; unset _GPUENV_OLD_$1; ${_GPUENV_UNDO-}"
    if _gpuenv_exported "$1"; then
        _GPUENV_UNDO="export $1; $_GPUENV_UNDO"
    else
        _GPUENV_UNDO="unset $1; $_GPUENV_UNDO"
    fi
}

_gpuenv_set() {
    _gpuenv_save "$1"
    export "$1=$2"
}

_gpuenv_clear() {
    _gpuenv_save "$1"
    unset "$1"
}

_gpuenv_prepend() {
    eval "set -- \"\$1\" \"\$2\" \"\$3\" \"\${$1-}\""
    _gpuenv_set "$1" "$2${4:+$3$4}"
}

# $2 is code that takes the folder $1 off PATH. Others change PATH too, so its old value is not put back.
_gpuenv_path() {
    eval "$2"
    export PATH="$1${PATH:+:$PATH}"
    _GPUENV_UNDO="$2; ${_GPUENV_UNDO-}"
}

_gpuenv_drop() {
    eval "_gpuenv_rest=\${$1-}:"
    _gpuenv_kept='' _gpuenv_hit=''
    while [ -n "$_gpuenv_rest" ]; do
        case ":$2:" in
            *":${_gpuenv_rest%%:*}:"*) _gpuenv_hit=yes ;;
            *) _gpuenv_kept="$_gpuenv_kept:${_gpuenv_rest%%:*}" ;;
        esac
        _gpuenv_rest=${_gpuenv_rest#*:}
    done
    set -- "$1" "${_gpuenv_kept#:}" "$_gpuenv_hit"
    unset _gpuenv_rest _gpuenv_kept _gpuenv_hit
    [ -n "$3" ] || return 0
    if [ -n "$2" ]; then _gpuenv_set "$1" "$2"; else _gpuenv_clear "$1"; fi
}

# Succeeds if the KFD nodes under $1 have the targets $2, in that order.
_gpuenv_order_is() {
    _gpuenv_seen='' _gpuenv_node=0
    while [ -d "$1/$_gpuenv_node" ]; do
        _gpuenv_target='?'
        {
            while IFS=' ' read -r _gpuenv_key _gpuenv_value; do
                if [ "$_gpuenv_target" = '?' ]; then _gpuenv_target=0; fi
                if [ "$_gpuenv_key" = gfx_target_version ]; then _gpuenv_target=$_gpuenv_value; fi
            done <"$1/$_gpuenv_node/properties"
        } 2>/dev/null || :
        _gpuenv_seen="$_gpuenv_seen $_gpuenv_target" _gpuenv_node=$((_gpuenv_node + 1))
    done
    set -- "$_gpuenv_seen" " $2"
    unset _gpuenv_seen _gpuenv_node _gpuenv_target _gpuenv_key _gpuenv_value
    [ "$1" = "$2" ]
}

# A mask that the user or a scheduler set stays. One inherited from this activation is checked again.
_gpuenv_mask() {
    [ -z "${HIP_VISIBLE_DEVICES+x}${CUDA_VISIBLE_DEVICES+x}${GPU_DEVICE_ORDINAL+x}" ] || return 0
    [ -z "${ROCR_VISIBLE_DEVICES+x}" ] || [ "$ROCR_VISIBLE_DEVICES" = "${GPUENV_ACTIVE_MASK-none}" ] || return 0
    if _gpuenv_order_is "$2" "$3"; then
        _gpuenv_set ROCR_VISIBLE_DEVICES "$1"
        _gpuenv_set GPUENV_ACTIVE_MASK "$1"
    else
        _gpuenv_clear ROCR_VISIBLE_DEVICES
        _gpuenv_clear GPUENV_ACTIVE_MASK
    fi
}

# @FOLLOW@

# @VARIABLES@

unset _gpuenv_inheritable
unset -f _gpuenv_exported _gpuenv_save _gpuenv_set _gpuenv_clear _gpuenv_prepend _gpuenv_path
unset -f _gpuenv_drop _gpuenv_order_is _gpuenv_mask
