"""The `trtbuild` command, and `python -m trtbuild`."""

import os
import signal
from typing import NoReturn


def _leave(number: int, _: object) -> NoReturn:
    os.write(2, b"error: Interrupted.\n")
    os._exit(128 + number)


def main() -> NoReturn:
    """While the command is still being imported, there is nothing to undo and nobody to catch Ctrl-C."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _leave)
    from trtbuild import cli

    cli.main()


if __name__ == "__main__":
    main()
