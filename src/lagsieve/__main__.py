"""Entry point of `python -m lagsieve`."""

from lagsieve.cli import main

if __name__ == "__main__":
    main()
