# Written by gpuenv, which replaces any edits. A hand-written activate script hands over to this file, which runs
# that script's own lines first, makes up for what they leave out, and then sets gpuenv's variables.

functions -q deactivate; and deactivate
functions -e deactivate _gpuenv_their_deactivate
set -eg VIRTUAL_ENV
# @UNDO@
set -l path_before $PATH
set -g _gpuenv_within yes
source @SCRIPT@ $argv
set -eg _gpuenv_within
# @UNDO@

set -q VIRTUAL_ENV; or set -gx VIRTUAL_ENV @PREFIX@
set -q _OLD_VIRTUAL_PATH; or set -g _OLD_VIRTUAL_PATH $path_before # The next venv's script looks for it there.
contains -- $VIRTUAL_ENV/bin $PATH; or set -gx PATH $VIRTUAL_ENV/bin $PATH

functions -q deactivate; and functions -c deactivate _gpuenv_their_deactivate
function deactivate -d "Leave the environment"
    # @UNDO@
    functions -q _gpuenv_their_deactivate; and _gpuenv_their_deactivate $argv
    set -q _OLD_VIRTUAL_PATH; and set -gx PATH $_OLD_VIRTUAL_PATH
    set -eg _OLD_VIRTUAL_PATH
    set -eg VIRTUAL_ENV
    functions -e deactivate _gpuenv_their_deactivate
end

# @SOURCING@
