# Written by gpuenv, which replaces any edits. The environment's own activation sources this file.
# It uses builtins only. Each change adds its reversal to _GPUENV_FISH_UNDO, which deactivation evaluates.

function _gpuenv_save -a name
    # The venv restores PATH, even when another venv's deactivate does the work.
    test $name = PATH; and return 0
    set -l undo "set -eg $name"
    if set -qg $name
        set -g $_gpuenv_scope _GPUENV_OLD_$name $$name
        set -l flag -gu
        set -qgx $name; and set flag -gx
        set undo "set $flag $name \$_GPUENV_OLD_$name; set -eg _GPUENV_OLD_$name"
    end
    set -g $_gpuenv_scope _GPUENV_FISH_UNDO "$undo; $_GPUENV_FISH_UNDO"
end

function _gpuenv_set -a name value
    _gpuenv_save $name
    set -gx $name $value
end

function _gpuenv_clear -a name
    _gpuenv_save $name
    set -eg $name
    # A universal variable belongs to every session, so it is only hidden from this one.
    if set -qU $name
        set -gu $name
    end
end

function _gpuenv_prepend -a name value gap
    if test -n "$$name"
        set value "$value$gap$$name"
    end
    _gpuenv_set $name $value
end

function _gpuenv_drop -a name unwanted
    set -l entries (string split -- : "$$name")
    set -l kept
    for entry in $entries
        contains -- $entry (string split -- : $unwanted); or set -a kept $entry
    end
    test (count $kept) = (count $entries); and return 0
    if test -n "$kept"
        _gpuenv_set $name (string join -- : $kept)
    else
        _gpuenv_clear $name
    end
end

function _gpuenv_order_is -a nodes order
    set -l seen
    set -l node 0
    while test -d $nodes/$node
        set -l target '?'
        if test -r $nodes/$node/properties
            while read -l key value
                test $target = '?'; and set target 0
                test "$key" = gfx_target_version; and set target $value
            end <$nodes/$node/properties
        end
        set -a seen $target
        set node (math $node + 1)
    end
    test "$seen" = $order
end

# A mask that the user or a scheduler set stays. One inherited from this activation is checked again.
function _gpuenv_mask -a value nodes order
    for name in HIP_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES GPU_DEVICE_ORDINAL
        set -q $name; and return 0
    end
    if set -q ROCR_VISIBLE_DEVICES
        set -q GPUENV_ACTIVE_MASK; and test "$ROCR_VISIBLE_DEVICES" = "$GPUENV_ACTIVE_MASK"; or return 0
    end
    if _gpuenv_order_is $nodes $order
        _gpuenv_set ROCR_VISIBLE_DEVICES $value
        _gpuenv_set GPUENV_ACTIVE_MASK $value
    else
        _gpuenv_clear ROCR_VISIBLE_DEVICES
        _gpuenv_clear GPUENV_ACTIVE_MASK
    end
end

set -g _gpuenv_scope -x
_gpuenv_set HF_TOKEN 's3cret it\'s "q" é \\x00 s3cret
more s3cret'
_gpuenv_set PYTHONNOUSERSITE '1'
_gpuenv_set GPUENV_BACKEND 'cpu'
_gpuenv_set GPUENV_ACTIVE '/srv/example/env'
_gpuenv_set GPUENV_ACTIVE_BACKEND 'cpu'
_gpuenv_set GPUENV_OTHER_PIP 'posix'
test ! -f '/srv/example/env/etc/gpuenv/constraints.txt' || _gpuenv_prepend PIP_CONSTRAINT 'file:///srv/example/env/etc/gpuenv/constraints.txt' ' '
test ! -f '/srv/example/env/etc/gpuenv/constraints.txt' || _gpuenv_prepend UV_CONSTRAINT 'file:///srv/example/env/etc/gpuenv/constraints.txt' ' '
test ! -f '/srv/example/env/etc/gpuenv/constraints.txt' || _gpuenv_prepend UV_BUILD_CONSTRAINT 'file:///srv/example/env/etc/gpuenv/constraints.txt' ' '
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

set -eg _gpuenv_scope
functions -e _gpuenv_save _gpuenv_set _gpuenv_clear _gpuenv_prepend _gpuenv_drop _gpuenv_order_is _gpuenv_mask
