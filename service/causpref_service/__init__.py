"""The CausPref service: HTTP, storage, jobs, console and command line."""
