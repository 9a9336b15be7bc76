"""Runs a container's command, unchanged, without a container engine.

bubblewrap gives it a read-only root with no /tmp, no capabilities, a user id other than 0 and its
own mounts. All containers share the tests' network.
"""

import json
import os
import signal
import subprocess
from pathlib import Path

from tools import run

# What docker/Dockerfile sets. test_image.py checks that the two agree.
IMAGE_ENVIRONMENT = {
    "DIMKEYD_DATA": "/data/store",
    "DIMKEYD_LISTEN": "0.0.0.0:7411",
    "DIMKEYD_METRICS_LISTEN": "0.0.0.0:9411",
}


class Container:
    def __init__(self, sandbox, command, log):
        self._sandbox = sandbox
        self._log = log
        info, info_writer = os.pipe()
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [*sandbox, "--info-fd", str(info_writer), *command],
                stdout=output,
                stderr=output,
                pass_fds=[info_writer],
            )
        os.close(info_writer)
        with open(info) as reader:
            self._pid = json.load(reader)["child-pid"]

    @property
    def log(self):
        return self._log.read_text()

    @property
    def running(self):
        return self._process.poll() is None

    def execute(self, *command):
        """Runs another command with the same environment and mounts."""
        return run(*self._sandbox, *command)

    def wait(self):
        return self._process.wait(120)

    def stop(self):
        if self.running:
            os.kill(self._pid, signal.SIGTERM)
        return self.wait()


class Runtime:
    def __init__(self, root, programs, directory):
        """`root` is a Debian system, and `programs` the directory of dimkey and dimkeyd."""
        self._root = root
        self._programs = programs
        self._directory = directory
        self.containers = []

    def directory(self, name):
        path = self._directory / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def start(self, command, environment, mounts=(), hosts=()):
        """`mounts` are (source, target, read-only), and `hosts` are names for 127.0.0.1."""
        own = self.directory(f"container-{len(self.containers)}")
        (own / "hosts").write_text(f"127.0.0.1 localhost {' '.join(hosts)}\n")
        sandbox = ["bwrap", "--die-with-parent", "--clearenv", "--dev", "/dev", "--chdir", "/"]
        sandbox += ["--unshare-user", "--uid", "10001", "--gid", "10001", "--cap-drop", "ALL"]
        system = [
            (self._root / "usr", "/usr"),
            (self._root / "etc/ld.so.cache", "/etc/ld.so.cache"),
            (self._root / "etc/nsswitch.conf", "/etc/nsswitch.conf"),
            (self._programs, "/usr/local/bin"),
            (own / "hosts", "/etc/hosts"),
            (Path("/proc"), "/proc"),
            (Path("/sys"), "/sys"),
        ]
        for source, target, read_only in [*((*mount, True) for mount in system), *mounts]:
            sandbox += ["--ro-bind" if read_only else "--bind", str(source), target]
        for link in "bin", "lib", "lib64":
            sandbox += ["--symlink", f"usr/{link}", f"/{link}"]
        defaults = {"PATH": "/usr/local/bin:/usr/bin", **IMAGE_ENVIRONMENT}
        for name, value in (defaults | environment).items():
            sandbox += ["--setenv", name, value]
        self.containers.append(Container([*sandbox, "--remount-ro", "/"], command, own / "log"))
        return self.containers[-1]

    def client(self, **environment):
        """A function that runs the command as a user does, outside any container."""
        programs = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", self._root / "usr", "/usr"]
        return lambda *arguments: run(
            *programs, self._programs / "dimkey", *arguments, env=environment
        )
