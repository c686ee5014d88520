"""Tables that grow with a job, kept in a temporary file so that memory does not grow with them."""

import sqlite3


def open_scratch(schema: str) -> sqlite3.Connection:
    """SQLite deletes a nameless database when it closes or its process dies."""
    database = sqlite3.connect("")
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {schema}")
    return database


def to_key(name: str) -> bytes:
    """A file's name need not be valid Unicode, which SQLite's text must be."""
    return name.encode("utf-8", "surrogatepass")


def from_key(key: bytes) -> str:
    return key.decode("utf-8", "surrogatepass")
