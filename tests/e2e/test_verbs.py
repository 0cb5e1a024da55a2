"""The .proto files, the table of verbs and the daemon's handlers name the same verbs."""

import re

from support.harness import SOURCE
from support.wire import ERROR, HEADER, connect, pb

# These belong to the connection, and are no requests.
FRAMING = {"NONE", "HELLO", "PROGRAM", "ABANDON", "MAILBOX"}
NUMBERS = {name: int(number) for path in (SOURCE / "proto").glob("*.proto")
           for name, number in re.findall(r"^ +VERB_(\w+) = (\d+);", path.read_text(), re.M)
           if name not in FRAMING and int(number) < 192}


def test_every_verb_has_a_row():
    rows = re.findall(r"^VERB\((\w+),", (SOURCE / "proto" / "verb_table.h").read_text(), re.M)
    assert "SUBMIT" in rows and sorted(rows) == sorted(NUMBERS)


def test_every_verb_has_a_handler_and_no_other_number_has(daemon):
    connection = connect(daemon)
    handled = set()
    for number in [*range(pb.VERB_MAILBOX + 1, 256), pb.VERB_PING]:
        # No message is this one byte, so nothing is carried out.
        connection.socket.sendall(HEADER.pack(1, 1000 + number, number, 0, 0) + b"\xff")
        request, flags, body = connection.receive()
        assert (request, flags) == (1000 + number, ERROR)
        if b"has no verb" not in pb.Error.FromString(body).message:
            handled.add(number)
    assert handled == set(NUMBERS.values())
