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
    [ "$1" != PATH ] || return 0 # The venv restores it, even when another venv's deactivate does the work.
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

_gpuenv_inheritable=yes
_gpuenv_set HF_TOKEN 's3cret it'"'"'s "q" é \x00 s3cret
more s3cret'
_gpuenv_set PYTHONNOUSERSITE 1
_gpuenv_set GPUENV_BACKEND cpu
_gpuenv_set GPUENV_ACTIVE /srv/example/env
_gpuenv_set GPUENV_ACTIVE_BACKEND cpu
_gpuenv_set GPUENV_OTHER_PIP posix
test ! -f /srv/example/env/etc/gpuenv/constraints.txt || _gpuenv_prepend PIP_CONSTRAINT file:///srv/example/env/etc/gpuenv/constraints.txt ' '
test ! -f /srv/example/env/etc/gpuenv/constraints.txt || _gpuenv_prepend UV_CONSTRAINT file:///srv/example/env/etc/gpuenv/constraints.txt ' '
test ! -f /srv/example/env/etc/gpuenv/constraints.txt || _gpuenv_prepend UV_BUILD_CONSTRAINT file:///srv/example/env/etc/gpuenv/constraints.txt ' '
_gpuenv_clear TVM_FFI_GPU_BACKEND
_gpuenv_clear CUDA_HOME
_gpuenv_clear CUDA_PATH
_gpuenv_clear CUDAToolkit_ROOT
_gpuenv_clear CUDACXX
_gpuenv_clear TRITON_PTXAS_PATH
_gpuenv_clear TORCH_CUDA_ARCH_LIST
_gpuenv_clear TVM_FFI_CUDA_ARCH_LIST
_gpuenv_clear FLASHINFER_CUDA_ARCH_LIST
_gpuenv_clear CUDAARCHS
_gpuenv_clear ROCM_HOME
_gpuenv_clear ROCM_PATH
_gpuenv_clear ROCM_ROOT
_gpuenv_clear HIP_PATH
_gpuenv_clear HIP_PLATFORM
_gpuenv_clear HIP_CLANG_PATH
_gpuenv_clear HIP_DEVICE_LIB_PATH
_gpuenv_clear HIPCXX
_gpuenv_clear hip_DIR
_gpuenv_clear PYTORCH_ROCM_ARCH
_gpuenv_clear TVM_FFI_ROCM_ARCH_LIST
_gpuenv_clear HCC_AMDGPU_TARGET
_gpuenv_clear FLYDSL_GPU_ARCH
_gpuenv_clear HSA_OVERRIDE_GFX_VERSION
_gpuenv_clear HSA_ENABLE_DXG_DETECTION
_gpuenv_clear TORCH_XPU_ARCH_LIST
export _GPUENV_UNDO

unset _gpuenv_inheritable
unset -f _gpuenv_exported _gpuenv_save _gpuenv_set _gpuenv_clear _gpuenv_prepend _gpuenv_drop _gpuenv_order_is _gpuenv_mask
