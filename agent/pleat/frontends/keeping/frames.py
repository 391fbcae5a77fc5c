"""What passes between a keeper and those that connect to it."""

import struct
from enum import IntEnum, auto

HEADER = struct.Struct("!BI")  # the kind, and the payload's length


class Kind(IntEnum):
    # To the keeper
    PROOF = auto()  # See `door.py`.
    ATTACH = auto()  # This client now shows the screen. The payload is its terminal's size.
    RESIZE = auto()
    KEYS = auto()
    STOP = auto()
    # From the keeper
    OUTPUT = auto()
    SUSPEND = auto()
    EXIT = auto()  # The payload is the session's exit status, which is negative after a signal.
    # From the session, and passed on
    DETACH = auto()  # The payload is a sentence for the user.


def encode_frame(kind: Kind, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload
