"""`python -m arrowgpu`."""

from arrowgpu.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
