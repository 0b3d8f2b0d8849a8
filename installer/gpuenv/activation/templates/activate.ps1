# Written by gpuenv, which replaces any edits. The environment's own activation runs this file.

if (Test-Path function:_gpuenv_undo) { _gpuenv_undo }
$global:_gpuenv_old = @{}
$global:_gpuenv_folders = @()

function global:_gpuenv_undo {
    foreach ($name in $global:_gpuenv_old.Keys) { _gpuenv_put $name $global:_gpuenv_old[$name] }
    # Others change PATH too, so its old value is not put back.
    $env:PATH = _gpuenv_without $env:PATH $global:_gpuenv_folders
    Remove-Variable -Scope Global -Name _gpuenv_old, _gpuenv_folders
    Remove-Item function:_gpuenv_put, function:_gpuenv_without, function:_gpuenv_undo
}

function global:_gpuenv_put($name, $value) {
    if ($value) { Set-Item -LiteralPath "env:$name" $value }
    elseif (Test-Path -LiteralPath "env:$name") { Remove-Item -LiteralPath "env:$name" }
}

function global:_gpuenv_without($list, $entries) {
    $gap = [string][IO.Path]::PathSeparator
    @("$list" -split $gap | Where-Object { $entries -notcontains $_ }) -join $gap
}

function _gpuenv_set($name, $value) {
    if (-not $global:_gpuenv_old.ContainsKey($name)) {
        $global:_gpuenv_old[$name] = [Environment]::GetEnvironmentVariable($name)
    }
    _gpuenv_put $name $value
}

function _gpuenv_prepend($name, $entries, $gap) {
    _gpuenv_set $name (@($entries, [Environment]::GetEnvironmentVariable($name) | Where-Object { $_ }) -join $gap)
}

function _gpuenv_path($folder) {
    $global:_gpuenv_folders += $folder
    $env:PATH = $folder + [IO.Path]::PathSeparator + (_gpuenv_without $env:PATH @($folder))
}

# @VARIABLES@

# The venv's own `deactivate` runs after gpuenv's. Where this file runs a second time, that one is known already.
if (-not (Test-Path function:deactivate)) {
    $global:_gpuenv_deactivate = { param([switch]$NonDestructive) Remove-Item function:deactivate }
} elseif ("$function:deactivate" -notmatch '_gpuenv_undo') {
    $global:_gpuenv_deactivate = $function:deactivate
}

function global:deactivate([switch]$NonDestructive) {
    if (Test-Path function:_gpuenv_undo) { _gpuenv_undo }
    & $global:_gpuenv_deactivate -NonDestructive:$NonDestructive
    if (-not (Test-Path function:deactivate)) { Remove-Variable -Scope Global -Name _gpuenv_deactivate }
}
