"""Speaks the protocol itself, through the example client, to send what the library never would."""

import contextlib
import os
import runpy
import socket

import pytest

from support.harness import PATIENCE, SOURCE

EXAMPLE = SOURCE / "examples" / "remote" / "client.py"
_example = runpy.run_path(str(EXAMPLE))
pb, Connection, Refused, HEADER, ERROR, chain_of, dial, words = (
    _example[name] for name in
    ("pb", "Connection", "Refused", "HEADER", "ERROR", "chain_of", "dial", "words"))


def stranger(daemon, uid=None):
    """A connection that has not said hello. With `uid`, the daemon sees that user."""
    plain = socket.socket(socket.AF_UNIX)
    plain.settimeout(PATIENCE)
    own = os.geteuid()
    os.seteuid(own if uid is None else uid)
    try:
        plain.connect(str(daemon.socket))
    finally:
        os.seteuid(own)
    return Connection(plain)


def connect(daemon, uid=None):
    connection = stranger(daemon, uid)
    connection.hello()
    return connection


def connect_remotely(server, token=None):
    connection = Connection(dial(server))
    connection.socket.settimeout(PATIENCE)
    connection.hello(server["token"] if token is None else token)
    return connection


def status(connection):
    return connection.ask(pb.VERB_STATUS, pb.Empty(), pb.Status)


def submit(connection, program, **fields):
    return connection.ask(pb.VERB_SUBMIT, pb.SubmitRequest(**fields), pb.JobReply, program).id


def noops(count):
    """A program of independent kernels."""
    return pb.Program(graphs=[pb.Graph(ops=words([0, 1]), texts=b"\0noop\0",
                                       task_ops=bytes(4 * count))])


@contextlib.contextmanager
def refused(code, text=""):
    with pytest.raises(Refused) as caught:
        yield
    assert (caught.value.code, text in str(caught.value)) == (code, True), str(caught.value)


def farewell(connection):
    """Waits for the daemon to close the connection, and returns the Error that it sent first."""
    request, flags, body = connection.receive()
    assert (request, flags) == (0, ERROR)
    with pytest.raises(OSError):
        connection.receive()
    return pb.Error.FromString(body)
