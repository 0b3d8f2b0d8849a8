@rem Written by gpuenv, which replaces any edits. The environment's own activation calls this file.
@rem The environment's path is never spelt out, since cmd reads a script in the console's code page.
@call "%~dp0deactivate.bat"
@for %%i in ("%~dp0..\..") do @set "_GPUENV_ROOT=%%~fi"
@VARIABLES@
@set _GPUENV_ROOT=
