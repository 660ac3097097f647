"""Real hosts on one machine: network namespaces, two joined by a veth pair or more by a bridge.

python -m tests.rig a:2,b:2 python -m pycoll.bench
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pycoll.launch import launcher

# Stands in for ssh. Each host gets its own name, /dev/shm and /etc/hosts.
AGENT = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec "$host" unshare --uts --mount sh -c \\
    'hostname "$0" && mount -t tmpfs tmpfs /dev/shm &&
     mount --bind {hosts} /etc/hosts && eval "$*"' \\
    "$host" "$@"
"""


class NoRightsError(Exception):
    pass


def ip(*words):
    return subprocess.run(
        ["ip", *words], check=True, capture_output=True, text=True, timeout=30
    ).stdout


class Rig:
    def __init__(self, folder, hosts):
        self.folder, self.agent = folder, folder / "agent"
        self.names = {host: f"pycoll{os.getpid()}{host}" for host in hosts}

    def command(self, layout, program):
        """`layout` is "a:2,b:2", or "a,b" for four ranks dealt round-robin."""
        starter, dealt = launcher.find(), ":" not in layout
        slots = [(item + ":2").split(":")[:2] for item in layout.split(",")]
        ranks = sum(int(count) for _, count in slots)
        if starter.family == launcher.OPEN_MPI:
            flags = ["--prtemca", "plm_ssh_agent", self.agent, "--bind-to", "none"]
            flags += ["--mca", "mpi_yield_when_idle", str(int(ranks > os.cpu_count()))]
        else:  # without UCX_TLS, MPICH finds that it can bypass the link
            flags = [
                "-launcher",
                "ssh",
                "-launcher-exec",
                self.agent,
                "-genv",
                "UCX_TLS",
                "tcp,self",
            ]
            slots = [(host, 1 if dealt else count) for host, count in slots]
        hosts = ",".join(f"{self.names[host]}:{count}" for host, count in slots)
        command = starter.command(ranks, [*map(str, flags), *map(str, program)], hosts, ["PATH"])
        if dealt and "--map-by" in command:
            command[command.index("--map-by") + 1] = "node"
        return [self.agent, self.names["a"], "exec " + shlex.join(command)]

    def crossed(self):
        """The bytes that have gone each way."""
        (link,) = json.loads(ip("-n", self.names["a"], "-s", "-j", "link", "show", "wire"))
        return [link["stats64"][way]["bytes"] for way in ("tx", "rx")]


def _join(names, switch):
    def cable(name, other, port):
        ip("link", "add", "wire", "netns", name, "type", "veth", "peer", port, "netns", other)

    if len(names) == 2:
        cable(*names, "wire")
        return
    ip("-n", switch, "link", "add", "fabric", "up", "type", "bridge")
    for number, name in enumerate(names):
        cable(name, switch, f"port{number}")
        ip("-n", switch, "link", "set", f"port{number}", "master", "fabric", "up")


def letters_of(layout):
    return "".join(item[0] for item in layout.split(","))


@contextlib.contextmanager
def hosts(letters="ab"):
    if not shutil.which("ip"):
        raise NoRightsError("several hosts need the `ip` command (iproute2)")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        rig = Rig(Path(folder), letters)
        names, switch = list(rig.names.values()), f"pycoll{os.getpid()}switch"
        try:
            for name in names + [switch] * (len(names) > 2):
                ip("netns", "add", name)
                cleanup.callback(ip, "netns", "delete", name)
            _join(names, switch)
        except subprocess.CalledProcessError as error:
            raise NoRightsError(f"cannot make network namespaces: {error.stderr.strip()}") from None
        lines = ["127.0.0.1 localhost"]
        for number, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "wire")
            for device in ("lo", "wire"):
                ip("-n", name, "link", "set", device, "up")
            lines.append(f"10.77.0.{number} {name}")
        for _ in range(100):  # UCX passes over a link that is not yet up
            if not all("state UP" in ip("-n", name, "link", "show", "wire") for name in names):
                time.sleep(0.05)
        (rig.folder / "hosts").write_text("\n".join([*lines, ""]))
        rig.agent.write_text(AGENT.format(hosts=rig.folder / "hosts"))
        rig.agent.chmod(0o700)
        yield rig


if __name__ == "__main__":
    with hosts(letters_of(sys.argv[1])) as rig:
        sys.exit(subprocess.run(rig.command(sys.argv[1], sys.argv[2:]), timeout=1800).returncode)
