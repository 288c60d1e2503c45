"""Makes sure that the CPU device works: installs the system's PoCL if it may, or else says how to."""

import json
import os
import shlex
import shutil
import subprocess
import sys

from runner.compute.advice import install_command


def survey() -> tuple[set[str], list[str]]:
    """Returns the kinds of device that work, and the problems with the others."""
    listing = subprocess.run([sys.executable, "-m", "runner", "devices", "--json"], capture_output=True, text=True)
    if not listing.stdout:
        return set(), [listing.stderr]
    found = json.loads(listing.stdout)
    return {device["kind"] for device in found["devices"] if device["works"]}, found["problems"]


def install() -> bool:
    command = shlex.split(install_command())
    sudo = ["sudo", "--non-interactive"] if command[0] == "sudo" else []
    command = command[bool(sudo) :]
    if not shutil.which(command[0]):
        return False
    if sudo and (not shutil.which("sudo") or subprocess.run([*sudo, "true"], capture_output=True).returncode):
        return False
    print(f"The CPU device cannot build a kernel here. Running: {install_command()}", flush=True)
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    if command[0] == "apt-get":
        subprocess.run([*sudo, "apt-get", "update", "-qq"], env=environment)
    return subprocess.run([*sudo, *command], env=environment).returncode == 0


def main() -> int:
    working, problems = survey()
    if "cpu" not in working and install():
        working, problems = survey()
    if "cpu" not in working:
        print(*problems, sep="\n", file=sys.stderr)
    return int(not working)


if __name__ == "__main__":
    sys.exit(main())
