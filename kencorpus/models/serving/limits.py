"""What one client, and all of them together, may take."""

import math
from dataclasses import asdict, dataclass

from kencorpus.errors import InputError

_ROOM_FOR_A_TOKEN = 4096


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The caps on streams and sockets."""

    max_streams: int = 16
    max_session_seconds: float = 1800  # of audio, and on the clock
    max_idle_seconds: float = 30
    max_frame_bytes: int = 256 * 1024
    max_greeting_seconds: float = 10  # for the HTTP request, and again for the token
    max_waiting: int = 128  # sockets that have not sent their token yet

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < math.inf:
                raise InputError(f"{name} must be a number above 0, not {value}.")
        if self.max_frame_bytes < _ROOM_FOR_A_TOKEN:
            raise InputError(f"max_frame_bytes must be {_ROOM_FOR_A_TOKEN} or more, so that a token fits in a frame.")
