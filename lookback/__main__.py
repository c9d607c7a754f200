import sys


def main() -> None:
    try:
        from lookback.cli import app

        app.main()
    except KeyboardInterrupt:  # Before any work began. After that, a signal saves the work.
        sys.exit(130)


if __name__ == "__main__":
    main()
