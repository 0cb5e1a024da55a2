"""Lazy calls as only another client could send them: malformed, or into someone else's space."""

import random
import struct

from support.accounts import UIDS, Team
from support.wire import Refused, connect, pb, refused

SEVEN = pb.Value(type=pb.VALUE_I64, data=struct.pack("<q", 7))
INVALID, NOT_FOUND, LIMIT = 1, 2, 4
OPEN_ID = 1 << 30


def send(connection, **fields):
    return connection.ask(pb.VERB_LAZY_BATCH, pb.LazyBatch(space=b"key", **fields), pb.LazyReply)


def open_space(connection):
    connection.send(pb.VERB_LAZY_OPEN, pb.LazyOpen(space=b"key"), OPEN_ID)
    return connection


def holding_seven(connection):
    send(open_space(connection), first=1, operations=[pb.LAZY_VALUE, 0, 0], values=[SEVEN])
    return connection


def test_a_malformed_batch_is_refused_and_leaves_the_space_as_it_was(daemon):
    connection = holding_seven(connect(daemon))
    for operations in ([9, 0, 0], [pb.LAZY_KERNEL, 1, 0], [pb.LAZY_KERNEL, 0, 2],
                       [pb.LAZY_OUTPUT, 1, 0], [pb.LAZY_REFUSED, 0, 0], [pb.LAZY_VALUE, 0, 0] * 2):
        with refused(INVALID, "malformed"):
            send(connection, first=2, operations=operations, kernels=["noop"], values=[SEVEN],
                 inputs=[1])
    with refused(INVALID, "come after"):
        send(connection, first=1, operations=[pb.LAZY_DROPPED, 0, 0])
    with refused(LIMIT, "16384"):
        send(connection, first=2, operations=[pb.LAZY_DROPPED, 0, 0] * 16385)
    assert send(connection, first=2, read=1).value == SEVEN


def test_every_random_batch_gets_an_answer(daemon):
    connection = holding_seven(connect(daemon))
    pick = random.Random(1)
    values = 0
    for first in range(2, 8000, 4):
        operations = [number for _ in range(4) for number in pick.choice(
            [(pb.LAZY_KERNEL, pick.randrange(5), pick.randrange(3))] * 8 +
            [(pick.randrange(5), pick.randrange(2), pick.randrange(2))])]
        try:
            values += send(
                connection, first=first, operations=operations, reasons=[b""], values=[SEVEN],
                kernels=["add", "noop", "first", "identity", "a/b"], read=first + pick.randrange(4),
                inputs=[pick.choice([0, 1, 2, 5, first - 1, first, 2**63]) for _ in range(8)],
                released=[first + pick.randrange(5)]).HasField("value")
        except Refused:
            pass
    assert values > 0 and send(connection, first=8004, read=1).value == SEVEN


def test_a_space_is_its_users_own_whoever_knows_its_key(site):
    daemon = Team(site).daemon
    alice = holding_seven(connect(daemon, UIDS["alice"]))
    for other in ("bob", "admin"):
        with refused(NOT_FOUND, "no space"):
            send(connect(daemon, UIDS[other]), first=2, read=1, released=[1])
    with refused(NOT_FOUND, "released"):
        send(open_space(connect(daemon, UIDS["bob"])), first=2, read=1, released=[1])
    assert send(alice, first=2, read=1).value == SEVEN
