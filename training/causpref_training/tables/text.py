"""Open a text file, plain or gzipped, in whatever encoding it has, and read it in bounded pieces."""

import codecs
import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO, cast

from charset_normalizer import from_bytes

from causpref.errors import DataError
from causpref_training.tables import limits
from causpref_training.tables.raw import Origin, add_finding
from causpref_training.tables.report import Finding

BLOCK = 4 * 2**20

_WIDE = re.compile(rb"(?s).{0,256}?\0.\0")  # UTF-16 and UTF-32 pad each ASCII character
_WORD = re.compile(rb"[\x80-\xff]{4,}|[A-Za-z\xc0-\xff]{3,}")


@contextmanager
def open_bytes(origin: Origin) -> Iterator[BinaryIO]:
    try:
        with origin.path.open("rb") as file:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise DataError(f"{origin.name} is a damaged or incomplete gzip file. Copy it again.") from None


@contextmanager
def open_text(origin: Origin) -> Iterator[TextIO]:
    """Every line ending reads as a line feed, except in an export, whose text is kept byte for byte."""
    encoding = origin.settings.encoding or _detected_encoding(origin)
    _check_encoding(origin, encoding)
    with open_bytes(origin) as binary:
        packed = ", gzipped" if isinstance(binary, gzip.GzipFile) else ""
        origin.report.form = {"cp1252": "Windows-1252"}.get(encoding, encoding.upper()) + packed
        origin.unit = "line"
        newline = "\n" if origin.settings.exported else None
        yield io.TextIOWrapper(binary, "utf-8-sig" if encoding == "utf-8" else encoding, newline=newline)


def next_line(origin: Origin, stream: TextIO) -> str:
    line = stream.readline(limits.MAX_LINE + 1)
    if len(line) > limits.MAX_LINE:
        raise DataError(
            f"{origin.name} has a line of more than {limits.MAX_LINE:,} characters, the limit. "
            "Check that it is a table with one row a line."
        )
    return line


def next_lines(origin: Origin, stream: TextIO) -> str:
    """About a block of whole lines, the last with its line feed; nothing at the end of the file."""
    text = stream.read(BLOCK)
    if text and not text.endswith("\n"):
        text = (text + next_line(origin, stream)).removesuffix("\n") + "\n"
    return text


def count_blank_line(origin: Origin, line: int) -> None:
    """Account for a line with nothing on it, without building a row."""
    origin.report.rows_read += 1
    add_finding(origin.report.set_aside, Finding("empty_row", "with nothing in them", 1, [f"line {line}"]))


def _blocks(origin: Origin) -> Iterator[bytes]:
    expanded = 0
    stored = origin.path.stat().st_size
    limits.check_size(origin.name, stored, stored, limits.MAX_TEXT)
    with open_bytes(origin) as binary:
        while block := binary.read(BLOCK) + binary.readline(BLOCK):
            expanded += len(block)
            limits.check_size(origin.name, expanded, stored, limits.MAX_TEXT)
            yield block


def _detected_encoding(origin: Origin) -> str:
    """UTF-8 is not left to the detector, which can take it for Windows-1252."""
    block = next((block for block in _blocks(origin) if not block.isascii() or _WIDE.match(block)), b"")
    if block.startswith((b"\xff", b"\xfe")) or _WIDE.match(block):
        sample = block[:BLOCK]
        encodings = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
        threshold = math.inf
    elif _is_single_byte(block):
        # Numbers and symbols would hide another script, or pass for one. Short samples are not judged.
        words = dict.fromkeys(word + b" " for word in _WORD.findall(block) if not word.isascii())
        sample = b"".join(words) * 3 + b" "
        encodings = ["cp1252"]
        threshold = 0.7
    else:
        return "utf-8"
    match = from_bytes(sample, cp_isolation=encodings, threshold=threshold).best()
    if match and match.encoding == "cp1252":
        message = "It is not UTF-8 and was read as Windows-1252. If letters look wrong"
        origin.note("windows_1252", f"{message}, {origin.setting('encoding')}.")
    return codecs.lookup(match.encoding).name if match else "utf-8"


def _is_single_byte(block: bytes) -> bool:
    """Whether its bytes beyond ASCII are UTF-8 only by chance, unlike those of a damaged UTF-8 file."""
    text = block.decode("utf-8", "replace")
    damaged = text.count("\ufffd")
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return 2 * damaged > beyond_ascii and text.encode("cp1252", "ignore").isascii()


def _check_encoding(origin: Origin, encoding: str) -> None:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        for block in _blocks(origin):
            line += decoder.decode(block).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        line += error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
        remedy = origin.setting('its encoding, such as encoding = "cp1251",')
        raise DataError(
            f"{origin.name}, line {line}: the text is not valid {encoding.upper()}. "
            f"Save the whole file as UTF-8, or {remedy}. If it is an archive or a database, export a CSV."
        ) from None
