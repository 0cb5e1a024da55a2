"""A multi-user daemon, with accounts that exist only in its own mount namespace."""

import os
import shutil
import subprocess

import pytest

from support.harness import PATIENCE, TASKLOOM

UIDS = {"taskloom": 901, "tl-system": 902, "alice": 61001, "bob": 61002, "admin": 61003,
        "outsider": 61004}
GROUPS = {"taskloom-users": (62001, "alice,bob,tl-system"), "taskloom-admins": (62002, "admin"),
          "project": (62003, "alice")}


def need_namespaces(kind):
    """Skips the test, and says why, where `unshare KIND` is not allowed."""
    if os.geteuid() != 0 or subprocess.run(["unshare", kind, "true"]).returncode != 0:
        pytest.skip(f"needs root, for unshare {kind}")


class Team:
    def __init__(self, site, *flags):
        need_namespaces("--mount")
        self.site = site
        site.root.chmod(0o1777)
        # The build tree may be where these users can't look.
        self.program = shutil.copy(TASKLOOM, site.root)
        for name, uid in UIDS.items():
            self.home(name).mkdir(0o700)
            os.chown(self.home(name), uid, uid)
        (site.root / "passwd").write_text("root:x:0:0::/root:/bin/sh\n" + "".join(
            f"{name}:x:{uid}:{uid}::{self.home(name)}:/bin/sh\n" for name, uid in UIDS.items()))
        (site.root / "group").write_text("root:x:0:\n" + "".join(
            [f"{name}:x:{uid}:\n" for name, uid in UIDS.items()] +
            [f"{name}:x:{gid}:{members}\n" for name, (gid, members) in GROUPS.items()]))
        self.wrapper = [
            "unshare", "--mount", "sh", "-ec",
            'mount --bind "$0/passwd" /etc/passwd; mount --bind "$0/group" /etc/group; exec "$@"',
            site.root]
        # LeakSanitizer can't inspect a process that has changed its uid.
        env = {"ASAN_OPTIONS": site.env["ASAN_OPTIONS"] + ":detect_leaks=0"}
        self.daemon = site.daemon("--multi-user", "--cpus", 2,
                                  *flags, env=env, start=False)
        self.daemon.start(self.wrapper)

    def home(self, name):
        return self.site.root / f"home-{name}"

    def cli(self, name, *arguments, code=0, server=None):
        """Runs `taskloom` as that user, in their home and with none of their other groups."""
        done = subprocess.run(
            [self.program, *map(str, arguments)], user=UIDS[name], group=UIDS[name],
            extra_groups=[], cwd=self.home(name), capture_output=True, text=True, timeout=PATIENCE,
            stdin=subprocess.DEVNULL,
            env={**self.site.env, "HOME": str(self.home(name)), "PATH": "/usr/bin:/bin",
                 "TASKLOOM_SERVER": str(server or self.daemon.socket)})
        assert code is None or done.returncode == code, (name, arguments, done)
        return done
