"""`python -m causpref_service`, which is also how torchrun starts the command line."""

from causpref_service.cli import main

if __name__ == "__main__":
    main()
