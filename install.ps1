# Install gpuenv for this user, with no administrator, then run it with any further arguments.
#
#     powershell -ExecutionPolicy Bypass -File install.ps1 [--from PATH|WHEEL|GIT-URL] [install ...]
#     powershell -ExecutionPolicy Bypass -File install.ps1 --uninstall
#
# It is written for Windows PowerShell 5.1 as well as 7. The last line starts it, so a copy that was cut off does nothing.

# With Stop, 5.1 would take any line that a program writes to stderr for a failure.
$ErrorActionPreference = 'Continue'
$Mark = 'gpuenv-install.log'

function Write-Note($text) { [Console]::Error.WriteLine($text) }

function Stop-Install($text, $status = 1) {
    Write-Note "error: $text"
    exit $status
}

function Get-FullPath($path) { $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($path) }

function Get-Folder($chosen, $usual) { if ($chosen) { Get-FullPath $chosen } else { $usual } }

# What pip should install. The project is not on PyPI, so never a bare name.
function Find-Source($from) {
    if ($from -match '^git\+|://.*\.(whl|tar\.gz)([?#]|$)') { return $from }
    if ($from -match '://') { return "git+$from" }
    if ($from) {
        $path = Get-FullPath $from
        if (Test-Path -LiteralPath $path) { return $path }
        Stop-Install "$path does not exist. --from takes a path, a wheel or a git URL." 2
    }
    if ($PSScriptRoot) {
        if (Test-Path -LiteralPath "$PSScriptRoot\installer\gpuenv\__init__.py") { return $PSScriptRoot }
        $wheels = @(Get-ChildItem -LiteralPath $PSScriptRoot -Filter 'gpuenv-*.whl')
        if ($wheels.Count -eq 1) { return $wheels[0].FullName }
    }
    Stop-Install "this script lies neither in a clone nor beside one wheel of gpuenv. Name one with --from." 2
}

# The Store's stand-in for Python fails here, and so does an embedded Python, which has no venv module.
function Find-Python {
    $check = 'import sys, venv, ensurepip; sys.exit(sys.version_info < (3, 10) or sys.maxsize < 2**32)'
    foreach ($name in @($env:GPUENV_PYTHON, 'python', 'py', 'python3') | Where-Object { $_ }) {
        if (-not (Get-Command $name -CommandType Application -ErrorAction SilentlyContinue)) { continue }
        & $name -I -c $check 2>&1 | Out-Null
        if ($LASTEXITCODE -eq 0) { return $name }
    }
}

# Writes what the programs say, and leaves their status in $LASTEXITCODE.
function Install-Into($copy, $python, $source) {
    if ($python) {
        & $python -I -m venv $copy
        if ($LASTEXITCODE) { return }
        & "$copy\Scripts\python.exe" -I -m pip install --no-user --disable-pip-version-check $source
    } else {
        # uv finds a Python that is new enough, or downloads one.
        & uv venv --no-project --python '>=3.10' $copy
        if ($LASTEXITCODE) { return }
        & uv pip install --python "$copy\Scripts\python.exe" $source
    }
    if (-not $LASTEXITCODE) { & "$copy\Scripts\gpuenv.exe" --version }
}

# A login, a token in the path, and a query.
function Hide-Secrets($lines) {
    $lines | ForEach-Object { "$_" -replace '://\S*@', '://****@' -replace '/t/[^/\s]{8,}/', '/t/****/' -replace '(://\S*)\?\S+', '$1?****' }
}

# Only folders that this script made hold the mark. A running gpuenv keeps that open, and stays until the next time.
function Remove-OtherCopies($home_, $kept) {
    foreach ($old in Get-ChildItem -LiteralPath $home_ -Filter 'env.*' -ErrorAction SilentlyContinue) {
        if ($old.Name -eq $kept) { continue }
        try { [IO.File]::Open("$($old.FullName)\$Mark", 'Open', 'ReadWrite', 'None').Close() } catch { continue }
        # A deleted file can linger for a moment, and keep its folder from going.
        foreach ($pass in 1..3) { Remove-Item -LiteralPath $old.FullName -Recurse -Force -ErrorAction SilentlyContinue }
    }
}

# A running program can be renamed, but neither replaced nor deleted.
function Remove-Launcher($bin) {
    if (Test-Path -LiteralPath "$bin\gpuenv.exe") {
        Rename-Item -LiteralPath "$bin\gpuenv.exe" -NewName "gpuenv.exe.old-$PID" -ErrorAction Stop
    }
    Get-ChildItem -LiteralPath $bin -Filter 'gpuenv.exe.old-*' -ErrorAction SilentlyContinue |
        ForEach-Object { Remove-Item -LiteralPath $_.FullName -ErrorAction SilentlyContinue }
}

function Uninstall-Gpuenv($home_, $bin) {
    # Another installer's launcher of the same name stays. Each holds the path of its Python.
    $launcher = "$bin\gpuenv.exe"
    if ((Test-Path -LiteralPath $launcher) -and [IO.File]::ReadAllText($launcher).ToLower().Contains("$home_\env.".ToLower())) {
        Remove-Launcher $bin
    }
    Remove-OtherCopies $home_ ''
    try { [IO.Directory]::Delete($home_) } catch { Write-Verbose "$home_ holds other files, or is gone." }
    Write-Note 'gpuenv is removed. The environments that it set up keep working.'
}

# The new copy is built beside the old one, which keeps working until the launcher is switched.
function Install-Gpuenv($home_, $bin, $source) {
    $python = Find-Python
    if (-not $python -and -not (Get-Command uv -CommandType Application -ErrorAction SilentlyContinue)) {
        Stop-Install 'gpuenv needs a 64-bit Python 3.10 or newer, or uv. Install one, as with `winget install Python.Python.3.12`.'
    }
    $name = 'env.' + [IO.Path]::GetRandomFileName().Substring(0, 6)
    $copy, $finished = "$home_\$name", $false
    Write-Note "Installing gpuenv into $home_"
    try {
        $home_, $bin | ForEach-Object { [IO.Directory]::CreateDirectory($_) | Out-Null }
        $log = @(Hide-Secrets (Install-Into $copy $python $source 2>&1))
        if ($LASTEXITCODE) {
            $log | Select-Object -Last 15 | ForEach-Object { Write-Note $_ }
            Stop-Install 'gpuenv could not be installed. It needs Python 3.10 or newer, or uv, and a way to PyPI.'
        }
        [IO.File]::WriteAllLines("$copy\$Mark", [string[]]$log)
        # pip's record of the source may hold a token.
        Get-ChildItem -LiteralPath "$copy\Lib\site-packages" -Filter 'gpuenv-*.dist-info' |
            ForEach-Object { [IO.File]::Delete("$($_.FullName)\direct_url.json") }
        Remove-Launcher $bin
        [IO.File]::Copy("$copy\Scripts\gpuenv.exe", "$bin\gpuenv.exe")
        $finished = $true
    } catch {
        Stop-Install "gpuenv could not be installed: $($_.Exception.Message)"
    } finally {
        if (-not $finished) { Remove-Item -LiteralPath $copy -Recurse -Force -ErrorAction SilentlyContinue }
    }
    Remove-OtherCopies $home_ $name
}

function Write-PathAdvice($bin) {
    if (@($env:PATH -split ';' | ForEach-Object { $_.TrimEnd('\') }) -contains $bin.TrimEnd('\')) { return }
    $entry = "$bin;".Replace("'", "''")
    Write-Note 'To run gpuenv by name, run this in PowerShell and then open a new terminal:'
    Write-Note "  [Environment]::SetEnvironmentVariable('Path', '$entry' + [Environment]::GetEnvironmentVariable('Path', 'User'), 'User')"
}

function Start-Bootstrap($given) {
    if ($env:OS -ne 'Windows_NT') { Stop-Install 'this script is for Windows. Elsewhere, run install.sh.' 2 }
    $home_ = Get-Folder $env:GPUENV_HOME "$env:LOCALAPPDATA\Programs\gpuenv"
    $bin = Get-Folder $env:GPUENV_BIN_DIR "$env:USERPROFILE\.local\bin"
    # PowerShell makes a list of sm_86,sm_90.
    $words, $from = @($given | ForEach-Object { $_ -join ',' }), ''
    if ($words[0] -eq '--uninstall') { return Uninstall-Gpuenv $home_ $bin }
    if ($words[0] -match '^--from=(.*)') { $words = @('--from', $Matches[1]) + @($words | Select-Object -Skip 1) }
    if ($words[0] -eq '--from') {
        $from, $words = $words[1], @($words | Select-Object -Skip 2)
        if (-not $from) { Stop-Install '--from needs a path, a wheel or a git URL.' 2 }
    }
    Install-Gpuenv $home_ $bin (Find-Source $from)
    Write-PathAdvice $bin
    if (-not $words) { $words = @('--version') }
    & "$bin\gpuenv.exe" @words
    exit $LASTEXITCODE
}

Start-Bootstrap $args
