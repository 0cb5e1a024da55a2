"""Runs the command line on a pseudo-terminal, and reads what a person would see."""

import fcntl
import os
import re
import select
import struct
import termios

from support.harness import PATIENCE, until

CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Terminal:
    """`taskloom` in a session of its own, with a terminal for all three streams."""

    def __init__(self, daemon, *arguments, columns=80, env=None, **options):
        self.master, self.slave = os.openpty()
        self.resize(columns)
        self.raw = b""
        streams = {"stdin": self.slave, "stdout": self.slave, "stderr": self.slave, **options}
        self.process = daemon.spawn(
            *arguments, env={"TERM": "xterm", **(env or {})}, start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **streams)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        os.close(self.master)
        os.close(self.slave)

    def resize(self, columns, rows=24):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    @property
    def text(self):
        """All that was written so far, with its escape codes."""
        while select.select([self.master], [], [], 0)[0]:
            self.raw += os.read(self.master, 65536)
        return self.raw.decode(errors="replace")

    def expect(self, pattern):
        return until(lambda: re.search(pattern, CODE.sub("", self.text)), f"{pattern!r} to appear")

    def finish(self):
        until(lambda: self.text is not None and self.process.poll() is not None, "it to end")
        # Output crosses a terminal in the background, but in order.
        os.write(self.slave, b"\0")
        until(lambda: self.text.endswith("\0"), "the rest of the output")
        self.raw = self.raw[:-1]
        return self.process.wait(PATIENCE)

    @property
    def lines(self):
        """What stays on the screen: of each line, what follows its last return."""
        rows = CODE.sub("", self.text).split("\r\n")
        return [row.rpartition("\r")[2] for row in rows]
