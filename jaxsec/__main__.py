"""`python -m jaxsec`."""

from jaxsec.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
