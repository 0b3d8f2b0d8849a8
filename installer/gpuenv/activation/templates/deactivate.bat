@rem Written by gpuenv, which replaces any edits. It reverses whichever gpuenv activation is in force.
@if not defined _GPUENV_NAMES goto :eof
@for %%n in (%_GPUENV_NAMES%) do @call :restore %%n
@rem Others change PATH too, so its old value is not put back.
@if defined _GPUENV_FOLDERS call set "PATH=%%PATH:%_GPUENV_FOLDERS%=%%"
@set _GPUENV_NAMES=
@set _GPUENV_FOLDERS=
@goto :eof

:restore
@set %1=
@if defined _GPUENV_OLD_%1 call set "%1=%%_GPUENV_OLD_%1%%"
@set _GPUENV_OLD_%1=
