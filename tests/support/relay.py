"""Stands between one client and a daemon, and cuts their connection at a chosen frame."""

import contextlib
import select
import socket
import struct

from support.harness import PATIENCE

HEADER = struct.Struct("<IIHBB")


def _next_frame(source):
    """Its verb and its bytes, or None at the end of the connection."""
    with contextlib.suppress(ConnectionResetError):
        if header := source.recv(HEADER.size, socket.MSG_WAITALL):
            length, _, verb, _, _ = HEADER.unpack(header)
            return verb, header + (source.recv(length, socket.MSG_WAITALL) if length else b"")
    return None


class Relay:
    """Runs `taskloom ARGUMENTS`. Nothing passes between it and the daemon except during a call here."""

    def __init__(self, daemon, *arguments):
        self.daemon = daemon
        self.path = daemon.site.root / f"relay{len(daemon.site.children)}.sock"
        self.listener = socket.create_server(str(self.path), family=socket.AF_UNIX)
        self.listener.settimeout(PATIENCE)
        self.ends = []
        self.client = daemon.site.spawn(*arguments, env={"TASKLOOM_SERVER": str(self.path)}, text=True)

    def _pass(self, stops):
        near, _ = self.listener.accept()
        far = socket.socket(socket.AF_UNIX)
        far.connect(str(self.daemon.socket))
        self.ends = [near, far]
        while True:
            ready, _, _ = select.select(self.ends, [], [], PATIENCE)
            assert ready, "neither end has anything to say"
            frame = _next_frame(ready[0])
            if frame is None or stops(frame[0], ready[0] is far):
                return frame is not None
            with contextlib.suppress(BrokenPipeError):
                (near if ready[0] is far else far).sendall(frame[1])

    def lose_request(self, verb):
        """Passes frames until the client sends this verb. The connection stays open until finish()."""
        assert self._pass(lambda seen, is_reply: seen == verb and not is_reply)

    def lose_reply(self, verb):
        """Passes frames until the client has sent this verb, and the daemon sends anything."""
        verbs = set()

        def stops(seen, is_reply):
            verbs.add(seen)
            return is_reply and verb in verbs
        assert self._pass(stops)

    def cut(self):
        while self.ends:
            self.ends.pop().close()

    def finish(self, code=0):
        """Lets the client connect again and end, and returns its output and its messages."""
        self.cut()
        self._pass(lambda *_: False)
        self.cut()
        self.listener.close()
        out, err = self.client.communicate(timeout=PATIENCE)
        assert self.client.returncode == code, (out, err)
        return out, err
