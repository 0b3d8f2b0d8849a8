# Another venv's script replaces `deactivate` and knows nothing of gpuenv's variables, but it sets VIRTUAL_ENV.

function _gpuenv_follow --on-variable VIRTUAL_ENV --on-variable CONDA_PREFIX
    if test -n "$_GPUENV_FISH_UNDO"; and test "$_gpuenv_entered" != "$VIRTUAL_ENV"
        eval "$_GPUENV_FISH_UNDO"
        set -eg _GPUENV_FISH_UNDO
    end
    if test -n "$_GPUENV_FISH_UNDO"; or not set -q _gpuenv_conda
        return 0
    end
    if not set -q CONDA_PREFIX; or test (builtin realpath -- "$CONDA_PREFIX") != (builtin realpath -- $_gpuenv_conda)
        _gpuenv_forget_conda
        _gpuenv_unfollow
    else if test -z "$VIRTUAL_ENV"; and test -f $_gpuenv_conda/etc/gpuenv/activate.fish
        source $_gpuenv_conda/etc/gpuenv/activate.fish # The venv above this conda environment is gone.
    end
    return 0
end

# conda works out the next environment's PATH before it runs this one's hooks, which brings the entry back.
function _gpuenv_forget_conda
    eval "$_gpuenv_conda_path_undo"
    set -eg _gpuenv_conda
    set -eg _gpuenv_conda_path_undo
end

function _gpuenv_unfollow
    set -q _gpuenv_conda; and return 0
    set -eg _gpuenv_entered
    functions -e _gpuenv_follow _gpuenv_forget_conda _gpuenv_unfollow
end

set -g _gpuenv_entered "$VIRTUAL_ENV"
