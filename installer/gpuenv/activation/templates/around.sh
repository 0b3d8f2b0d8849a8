# shellcheck shell=sh disable=SC2329,SC3044,SC1091,SC2016
# Written by gpuenv, which replaces any edits. A hand-written activate script hands over to this file, which runs
# that script's own lines first, makes up for what they leave out, and then sets gpuenv's variables.

if PATH=/dev/null command -v deactivate >/dev/null; then deactivate; fi
unset -f deactivate 2>/dev/null || :
# @UNDO@
unset VIRTUAL_ENV
_gpuenv_path_before=${PATH-} _gpuenv_within=yes
. @SCRIPT@
unset _gpuenv_within
# @UNDO@

if [ -z "${VIRTUAL_ENV-}" ]; then
    export VIRTUAL_ENV=@PREFIX@
    _GPUENV_UNDO='unset VIRTUAL_ENV'
fi
if [ -z "${_OLD_VIRTUAL_PATH+set}" ]; then
    _OLD_VIRTUAL_PATH=$_gpuenv_path_before # The next venv's script looks for it under this name.
    _GPUENV_UNDO='PATH=${_OLD_VIRTUAL_PATH-$PATH}; unset _OLD_VIRTUAL_PATH; '${_GPUENV_UNDO-}
fi
unset _gpuenv_path_before
case :${PATH-}: in
    *:"$VIRTUAL_ENV/bin":*) ;;
    *) export PATH="$VIRTUAL_ENV/bin${PATH:+:$PATH}" ;;
esac

if ! PATH=/dev/null command -v deactivate >/dev/null; then
    deactivate() {
        # @UNDO@
        PATH=${_OLD_VIRTUAL_PATH-$PATH}
        unset _OLD_VIRTUAL_PATH VIRTUAL_ENV
        unset -f deactivate
        hash -r 2>/dev/null || :
    }
elif [ -n "${BASH_VERSION-}${ZSH_VERSION-}" ]; then
    # It may come from a file that gpuenv has not edited. Only these shells can tell a function's text.
    eval 'deactivate() { @UNDO@
        '"$(typeset -f deactivate)"'
        deactivate "$@"
    }'
fi

# @SOURCING@
