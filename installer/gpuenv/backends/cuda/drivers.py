"""NVIDIA's driver: which one to plan for, what it can run, and what is wrong with it."""

import re
from collections.abc import Iterable, Sequence

from gpuenv.catalog.entries import CudaRelease
from gpuenv.catalog.recipes import Recipes
from gpuenv.errors import Refusal
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.situation import Situation
from gpuenv.model import archs
from gpuenv.model.host import Host, NvidiaDriver
from gpuenv.model.needs import Driver, Misfit
from gpuenv.versions import at_least, major_of, numbers


def driver_of(host: Host) -> Driver | None:
    """Between an upgrade and the reboot there are two versions. The older one's builds run on both."""
    driver = host.nvidia_driver
    if not driver or not (driver.version or driver.cuda or host.jetson):
        return None
    versions = [driver.version, driver.library_version if driver.state == "mismatched" and not host.wsl else None]
    return Driver(
        min(filter(None, versions), key=numbers, default=None), host.has_windows_driver, driver.cuda, host.jetson
    )


def was_given_no_gpu(host: Host) -> bool:
    """A container sees the host's cards in sysfs even then, as in `docker build`."""
    driver = host.nvidia_driver
    return bool(driver and driver.state == "broken" and not driver.has_device and host.container and not host.wsl)


def drivers_to_plan_for(situation: Situation, targets: Sequence[str]) -> tuple[Driver, ...]:
    """The driver that was named, else those of the target machines."""
    hosts, named = situation.target_hosts, situation.intent.driver
    if named is not None:
        drivers = {Driver(_parse(named), windows=all(host.has_windows_driver for host in hosts))}
        _refuse_unknown_gpus(drivers, targets, situation.recipes)
    else:
        drivers = {driver for host in hosts if (driver := driver_of(host))}
        # A driver that is seen to drive the GPU needs no table.
        present = {gpu.arch for host in hosts for gpu in host.gpus_for("cuda")}
        _refuse_unknown_gpus(drivers, [arch for arch in targets if archs.plain(arch) not in present], situation.recipes)
    return tuple(sorted(drivers, key=lambda driver: (numbers(driver.version or ""), str(driver), driver.windows)))


def _parse(flag: str) -> str:
    if found := re.fullmatch(r"[rv]?(\d{3}(?:\.\d{1,4}){0,2})(?:\.x+)?", flag.strip().lower(), re.ASCII):
        return found[1]
    raise Refusal(
        f"--driver {flag[:40]!r} is not an NVIDIA driver version",
        "Give the number that nvidia-smi calls the driver version, such as 535.183.01 or 535, not a CUDA version.",
    )


def _first_driver(arch: str, recipes: Recipes) -> str:
    entry = recipes.nvidia_arch.get(archs.plain(arch))
    return entry.first_driver if entry else ""


def _refuse_unknown_gpus(drivers: Iterable[Driver], targets: Iterable[str], recipes: Recipes) -> None:
    newest = max((driver.version for driver in drivers if driver.version), key=numbers, default=None)
    for arch in targets:
        if newest and (first := _first_driver(arch, recipes)) and not at_least(newest, first):
            raise Refusal(
                f"{arch} needs driver {first} or newer, and the plan is for driver {newest}",
                "Name the driver of the machine that has this GPU with --driver, or use --host.",
            )


def _first_of_major(version: str, recipes: Recipes) -> CudaRelease | None:
    return next((entry for known, entry in recipes.cuda.items() if major_of(known) == major_of(version)), None)


def oldest_driver(version: str, targets: Sequence[str], recipes: Recipes) -> str | None:
    """The first driver that runs this release on these GPUs."""
    release = _first_of_major(version, recipes)
    return max([release.driver, *(_first_driver(arch, recipes) for arch in targets)], key=numbers) if release else None


def driver_misfit(version: str, driver: Driver, recipes: Recipes) -> Misfit | None:
    """A driver runs every release of the CUDA majors that it knows, as long as the code is native."""
    major, release = major_of(version), _first_of_major(version, recipes)
    if release is None:
        return Misfit("driver", f"the recipes do not know which driver CUDA {version} needs")
    if driver.jetson:
        return _jetpack_misfit(major, driver.jetson, recipes)
    name, floor = ("Windows driver", release.windows_driver) if driver.windows else ("driver", release.driver)
    runs_it = at_least(driver.version, floor) if driver.version else major_of(driver.runtime or "") >= major
    if runs_it:
        return None
    text = f"CUDA {major} needs {name} {floor} or newer, not {driver.version or driver}"
    return Misfit("driver", text, f"NVIDIA {name} {floor} or newer")


def _jetpack_misfit(major: int, l4t: str, recipes: Recipes) -> Misfit | None:
    """A Jetson's driver comes with JetPack, and cannot be upgraded alone."""
    known = {int(release): entry for release, entry in recipes.jetpack.items()}
    own = known.get(major_of(l4t))
    able = [
        entry for release, entry in sorted(known.items()) if major_of(entry.cuda) >= major and release > major_of(l4t)
    ]
    if major_of(l4t) > max(known) or (own and major_of(own.cuda) >= major):
        return None
    cure = f"JetPack {able[-1].name}" if able else "a newer JetPack"
    return Misfit("driver", f"CUDA {major} needs a newer JetPack than {own.name if own else f'L4T {l4t}'}", cure)


def driver_fault(host: Host) -> str | None:
    """What is wrong with the driver, with the cure, for a plan's warning or a stage's detail."""
    driver = host.nvidia_driver
    if not driver or driver.state in ("fine", "absent"):
        return None
    detail = driver.detail
    if driver.state == "mismatched" and driver.library_version:
        detail += f" ({driver.version} and {driver.library_version})"
    return f"the NVIDIA driver is {driver.state}: {detail}. {nvidia_cure(driver, host)}"


def nvidia_cure(driver: NvidiaDriver, host: Host) -> str:
    """The cure for a driver that is there and does not work."""
    if advice := host.traits.driver_advice:
        return advice.format(vendor="NVIDIA")
    if host.jetson:
        return "The driver comes with JetPack; reinstall or upgrade that. A container needs `--runtime nvidia`"
    if host.wsl:
        return "Update the driver in Windows and run `wsl --shutdown` there; never install a Linux driver inside WSL"
    if driver.state == "hanging":
        return (
            "It may only be slow, without persistence mode. If it never answers, "
            "see `sudo dmesg | grep -i nvrm` and reboot"
        )
    if driver.mounted_at and driver.state == "broken" and driver.status is None:
        return f"They lie in {driver.mounted_at}. Run `gpuenv fix` to put that on the loader's path"
    if host.container:
        return _container_cure(driver)
    if driver.state == "mismatched":
        return "Reboot to load the upgraded module"
    return "Reinstall the driver with your distribution's packages, then reboot"


def _container_cure(driver: NvidiaDriver) -> str:
    if driver.status == 999:
        return "Restart the container: it has lost its GPUs, as happens after `systemctl daemon-reload` on the host"
    return "Start the container with its GPUs and the host's own libraries (`--gpus all`; Apptainer: `--nv`)"


def driver_advice(inspection: Inspection) -> str:
    """How to install the driver on this distribution."""
    if commands := inspection.root_commands:
        return f"Run `{commands.nvidia_driver}`, then reboot."
    return "Install NVIDIA's driver with your distribution's packages, then reboot."
