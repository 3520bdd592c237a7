"""Keeps native decoders in a child process, where a payload that crashes or hangs one costs only its own row."""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from contextlib import suppress

from kencorpus.audio.gathering import Selection
from kencorpus.audio.sound import AudioFault, Sound
from kencorpus.errors import KencorpusError, shell_quote

CRASH_NOTE = "the audio crashes or hangs the decoder"

_SECONDS_BEFORE_GIVING_UP = 600
_per_thread = threading.local()


def decode_in_child(data: bytes | memoryview, limit: float, selection: Selection) -> Sound:
    # The child may have been killed from outside, so the payload is blamed only if it happens twice.
    for _ in range(2):
        child = _child()
        try:
            # A read-only buffer is written to the pipe with no copy, and arrives as bytes.
            result = child.ask((pickle.PickleBuffer(memoryview(data).toreadonly()), limit, selection))
        except (OSError, EOFError, pickle.UnpicklingError):
            continue
        if isinstance(result, Exception):
            raise result
        return result
    raise AudioFault("decode_error", CRASH_NOTE)


class _Child:
    def __init__(self) -> None:
        self.owner = os.getpid()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        )
        self.stop = weakref.finalize(self, _stop, self.process)
        if not self.process.stdout or self.process.stdout.read(1) != b"\n":
            self.stop()
            raise KencorpusError(
                "The audio decoder does not work in this Python. To see why, run: "
                f'{shell_quote(sys.executable)} -c "from kencorpus.audio import codecs; codecs.check_decoders()"'
            )

    def ask(self, request: tuple[pickle.PickleBuffer, float, Selection]) -> Sound | Exception:
        try:
            pickle.dump(request, self.process.stdin, protocol=5)  # type: ignore[arg-type]
            self.process.stdin.flush()  # type: ignore[union-attr]
            reply: Sound | Exception = pickle.load(self.process.stdout)  # type: ignore[arg-type]
        except BaseException:
            # After an interruption, a late reply would be taken for the next clip's.
            self.stop()
            raise
        return reply


def _child() -> _Child:
    child: _Child | None = getattr(_per_thread, "child", None)
    if child is None or not child.stop.alive or child.owner != os.getpid():
        child = _per_thread.child = _Child()
    return child


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    for pipe in (process.stdin, process.stdout):
        with suppress(OSError):
            pipe.close()  # type: ignore[union-attr]
    process.wait()


def serve() -> None:
    """The child's loop. It ends when the parent closes the pipe or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Decoders print, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    from kencorpus.audio import codecs

    codecs.check_decoders()
    replies.write(b"\n")
    while True:
        replies.flush()
        data, limit, selection = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(_SECONDS_BEFORE_GIVING_UP, exit=True)
        try:
            reply: Sound | Exception = codecs.decode(data, limit, selection)
        except AudioFault as fault:
            reply = fault
        except Exception:
            reply = KencorpusError(
                "The audio decoder failed. This is a fault in kencorpus or in a library, not in your audio. "
                f"Please report this:\n{traceback.format_exc()}"
            )
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies, protocol=5)
        del data, reply
