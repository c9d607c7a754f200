import sys


def main() -> None:
    try:
        from lookback.cli import app

        app.main()
    except KeyboardInterrupt:  # Only during start-up. Later, a handler catches the signal and saves the work.
        sys.exit(130)


if __name__ == "__main__":
    main()
