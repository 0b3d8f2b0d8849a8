# Written by gpuenv, which replaces any edits. The environment's own activation sources this file.
# It uses builtins only. Each change adds its reversal to _GPUENV_FISH_UNDO, which deactivation evaluates.

function _gpuenv_save -a name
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

# `removal` is code that takes the folder off PATH. Others change PATH too, so its old value is not put back.
function _gpuenv_path -a folder removal
    eval $removal
    set -gx PATH $folder $PATH
    set -g $_gpuenv_scope _GPUENV_FISH_UNDO "$removal; $_GPUENV_FISH_UNDO"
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

# @FOLLOW@

# @VARIABLES@

set -eg _gpuenv_scope
functions -e _gpuenv_save _gpuenv_set _gpuenv_clear _gpuenv_prepend _gpuenv_path
functions -e _gpuenv_drop _gpuenv_order_is _gpuenv_mask
