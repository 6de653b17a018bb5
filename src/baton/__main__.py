"""Start the `baton` command, which `python -m baton` is too."""

import signal


def main() -> None:
    # While modules load there is nothing to clean up, and a KeyboardInterrupt would print their frames.
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from baton.cli import main as commands

    signal.signal(signal.SIGINT, handler)
    commands.main()


if __name__ == "__main__":
    main()
