"""Which CUDA release each installed library was built for, against the one that the driver runs."""

from dataclasses import dataclass

from trtbuild import device
from trtbuild.engine import installed
from trtbuild.target import TITLES, version_of
from trtbuild.version import installed_version

_OLDEST = 12
_DRIVER_SERIES = {12: 525, 13: 580}
_PARTS = ("", "-libs", "-bindings")


@dataclass(frozen=True)
class Misfit:
    fault: str  # a phrase
    remedy: str


def cuda_of(builder: str) -> int | None:
    """None for a build that pip did not install, such as JetPack's, which comes with its own CUDA."""
    built = (cuda for cuda in installed.CUDA_RELEASES if installed_version(f"{builder}-cu{cuda}"))
    return next(built, None)


def of_builder(builder: str) -> Misfit | None:
    built, driver, release = cuda_of(builder), device.driver_release(), installed.release(builder)
    if not (built and driver and release) or built <= driver[0]:
        return None
    ours = " ".join([builder, *(f"{builder}-cu{built}{part}" for part in _PARTS)])
    command = f"pip uninstall -y {ours} && pip install '{builder}-cu{driver[0]}=={release}.*'"
    return _misfit(f"{TITLES[builder]} {release}", built, driver, command)


def of_bindings() -> Misfit | None:
    release, driver = installed_version("cuda-bindings"), device.driver_release()
    if not (release and driver) or (built := version_of(release)[0]) <= driver[0]:
        return None
    return _misfit(f"cuda-bindings {release}", built, driver, f"pip install 'cuda-bindings=={driver[0]}.*'")


def _misfit(title: str, built: int, driver: tuple[int, int], command: str) -> Misfit:
    series = f" to {_DRIVER_SERIES[built]} or later" if built in _DRIVER_SERIES else ""
    update = f"Update the NVIDIA driver{series}"
    return Misfit(
        f"the installed {title} is for CUDA {built}, and the driver is for CUDA {driver[0]}.{driver[1]}",
        f"{update}, or run: {command}" if driver[0] >= _OLDEST else f"{update}.",
    )
