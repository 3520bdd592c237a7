"""The `kencorpus` command. Each command parses, calls and prints, and imports the library only when it runs."""

import sys
from collections.abc import Sequence

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        from kencorpus.cli import app  # here, since importing takes long enough for a Ctrl-C to land in it

        app.main(arguments)
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop, SystemExit) and stop.code != _INTERRUPTED:
            raise
        print("kencorpus: Interrupted.", file=sys.stderr)
        sys.exit(_INTERRUPTED)
