#!/usr/bin/env python3
"""Runs shell commands one after another on a remote Taskloom daemon, and prints their output.

    taskloom token create > server.json              # on the daemon's machine
    client.py server.json 'make' 'make check'        # anywhere

It follows docs/protocol.md and docs/graph-columns.md, and needs protoc and Python's protobuf. The
.proto files are those of this repository, or of the folder in TASKLOOM_PROTO.
"""

import itertools
import json
import os
import pathlib
import socket
import ssl
import struct
import subprocess
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

HEADER = struct.Struct("<IIHBB")  # length, id, verb, flags, descriptors
MORE, ERROR = 1, 2
NONE = 0xffffffff
Message = Any  # their classes are made at run time, from the .proto files


def load_protocol() -> types.SimpleNamespace:
    """Every message class and enum value of the .proto files, by name."""
    folder = pathlib.Path(os.environ.get("TASKLOOM_PROTO") or
                          pathlib.Path(__file__).resolve().parents[2] / "proto")
    files = descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(
        ["protoc", "-I", folder, "-I", "/usr/include", "--include_imports",
         "--descriptor_set_out=/dev/stdout", *sorted(folder.glob("*.proto"))])).file
    names = {value.name: value.number for file in files if file.package == "taskloom"
             for enum in file.enum_type for value in enum.value}
    for name, made in message_factory.GetMessages(files).items():
        if name.startswith("taskloom."):
            names[name.removeprefix("taskloom.")] = made
    return types.SimpleNamespace(**names)


pb = load_protocol()


class Refused(Exception):
    def __init__(self, error: Message) -> None:
        super().__init__(error.message.decode(errors="replace"))
        self.code = error.code


class Connection:
    """One request at a time, over any connected socket."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.reader = connected.makefile("rb")
        self.ids = itertools.count(1)

    def send(self, verb: int, message: Message, request: int) -> None:
        body = message.SerializeToString()
        self.socket.sendall(HEADER.pack(len(body), request, verb, 0, 0) + body)

    def read(self, size: int) -> bytes:
        data = self.reader.read(size)
        if len(data) < size:
            raise ConnectionError("the daemon closed the connection")
        return data

    def receive(self) -> tuple[int, int, bytes]:
        """The next frame's id, flags and body."""
        length, request, _, flags, _ = HEADER.unpack(self.read(HEADER.size))
        return request, flags, self.read(length)

    def replies(self, verb: int, message: Message, reply_type: type[Message],
                program: Message = None) -> Iterator[Message]:
        request = next(self.ids)
        if program:
            self.send(pb.VERB_PROGRAM, program, request)
        self.send(verb, message, request)
        flags = MORE
        while flags & MORE:
            _, flags, body = self.receive()
            if flags & ERROR:
                raise Refused(pb.Error.FromString(body))
            yield reply_type.FromString(body)

    def ask(self, verb: int, message: Message, reply_type: type[Message],
            program: Message = None) -> Message:
        """The last reply."""
        return list(self.replies(verb, message, reply_type, program))[-1]

    def hello(self, token: str = "") -> Message:
        return self.ask(pb.VERB_HELLO, pb.Hello(version=1, token=token.encode()), pb.Welcome)

    def close(self) -> None:
        self.reader.close()
        self.socket.close()


def dial(server: dict[str, str]) -> ssl.SSLSocket:
    """A TLS socket to the daemon of a connection file, which must show that file's certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=server["certificate"])
    host, _, port = server["address"].rpartition(":")
    plain = socket.create_connection((host.strip("[]"), int(port)))
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return context.wrap_socket(plain)


def words(numbers: Iterable[int]) -> bytes:
    return b"".join(struct.pack("<I", number) for number in numbers)


def chain_of(scripts: Sequence[str]) -> Message:
    """A program whose tasks run these shell strings, each after the one before."""
    run, script_key = 1, 19
    texts, attributes = b"\0", b""
    for task, script in enumerate(scripts):
        attributes += struct.pack("<4IQ", task, script_key, len(texts), NONE, 0)
        texts += os.fsencode(script) + b"\0"
    count = len(scripts)
    return pb.Program(graphs=[pb.Graph(
        ops=words([run, 0]), task_ops=words([0] * count), after_ends=words(range(count)),
        after=words(range(count - 1)), texts=texts, attributes=attributes)])


def main(path: str, *scripts: str) -> None:
    server = json.loads(pathlib.Path(path).read_text())
    daemon = Connection(dial(server))
    daemon.hello(server["token"])

    job = daemon.ask(pb.VERB_SUBMIT, pb.SubmitRequest(key=os.urandom(16)), pb.JobReply,
                     chain_of(scripts)).id
    print(f"job {job}", file=sys.stderr)
    report = daemon.ask(pb.VERB_WAIT, pb.WaitRequest(job=job), pb.WaitReply).job

    logs = pb.LogsRequest(job=job, standard_output=True, standard_error=True)
    for reply in daemon.replies(pb.VERB_LOGS, logs, pb.LogsReply):
        for chunk in reply.chunks:
            (sys.stderr if chunk.standard_error else sys.stdout).buffer.write(chunk.data)
    if report.state != pb.JOB_SUCCEEDED:
        cause = b": ".join([report.error.task, report.error.message]).decode(errors="replace")
        sys.exit(f"job {job} did not succeed: {cause}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except (Refused, OSError) as problem:
        sys.exit(f"{sys.argv[0]}: {problem}")
