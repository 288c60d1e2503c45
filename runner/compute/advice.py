"""Advice for a user whose machine lacks a working OpenCL driver."""

import os
import shutil

_INSTALLERS = {
    "apt-get": "apt-get install -y pocl-opencl-icd binutils",
    "dnf": "dnf install -y pocl binutils",
    "pacman": "pacman -S --noconfirm pocl binutils",
    "zypper": "zypper install -y pocl binutils",
    "apk": "apk add pocl binutils",
}


def install_command() -> str:
    """Returns the shell command that installs the system's CPU driver and the linker that the driver calls."""
    command = _INSTALLERS[next(filter(shutil.which, _INSTALLERS), "apt-get")]
    return command if os.geteuid() == 0 else f"sudo {command}"


def cpu_driver_advice() -> str:
    return f"To get a working CPU device, run: {install_command()}"


def card_driver_advice(driver: str) -> str:
    if driver.startswith("Clover"):
        return "Install the vendor's OpenCL driver, or use Mesa's rusticl in place of Clover."
    return "Reinstall or update its driver."
