"""pip's settings as `pip install` would see them in an environment."""

import configparser
import os
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from gpuenv.errors import Refusal
from gpuenv.platform import PLATFORM
from gpuenv.textfiles import read_user_text


def config_folders() -> tuple[list[Path], Path]:
    """The system's folders of settings, and the user's."""
    system = platformdirs.site_config_dir(multipath=True).split(os.pathsep)
    return list(map(Path, system)), platformdirs.user_config_path(roaming=True)


def pip_files(prefix: Path, environ: Mapping[str, str]) -> list[Path]:
    """pip's settings files that exist, the weakest first."""
    chosen, name = environ.get("PIP_CONFIG_FILE"), PLATFORM.LAYOUT.pip_file
    if chosen == os.devnull:
        return []
    system, user = config_folders()
    files = [*(folder / "pip" / name for folder in system), Path("/etc", name)]
    if not (chosen and os.path.exists(chosen)):
        files += [Path(os.path.expanduser("~"), PLATFORM.LAYOUT.pip_home, name), user / "pip" / name]
    return list(filter(os.path.isfile, [*files, prefix / name, Path(chosen or os.devnull)]))


def pip_file_settings(prefix: Path, environ: Mapping[str, str]) -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in pip_files(prefix, environ):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_user_text(path, limit_mb=1))
        except configparser.Error as error:
            # The message would quote the line, which may hold a password.
            raise Refusal(
                f"pip's settings in {path} cannot be read ({type(error).__name__})", "Correct that file."
            ) from None
        for name, settings in sections.items():
            if parser.has_section(name):
                settings |= {key.replace("_", "-").removeprefix("--"): value for key, value in parser.items(name)}
    return sections["global"] | sections["install"]


def pip_settings(prefix: Path, environ: Mapping[str, str]) -> dict[str, str]:
    variables = {name[4:].lower().replace("_", "-"): v for name, v in environ.items() if name.startswith("PIP_") and v}
    return pip_file_settings(prefix, environ) | variables
