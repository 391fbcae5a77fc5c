import sys


def main() -> None:
    if sys.platform == "win32":  # The imports would fail first, with a traceback.
        sys.exit("Pleat does not run on Windows itself. Install it inside WSL: `wsl --install`.")
    from pleat.frontends import cli

    cli.main()


if __name__ == "__main__":
    main()
