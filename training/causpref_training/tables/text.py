"""Open a text file, plain or gzipped, in whatever encoding it has, and read it in bounded pieces."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO, cast

from causpref.errors import DataError
from causpref_training.tables import limits
from causpref_training.tables.raw import Origin
from causpref_training.tables.report import Finding

BLOCK = 4 * 2**20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_UTF8_LETTER = re.compile(rb"[\xc2-\xc5\xce-\xd1][\x80-\xbf]|[\xe2-\xef][\x80-\xbf]{2}")
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}")  # western text has no four accents in a row


@contextmanager
def open_text(origin: Origin) -> Iterator[TextIO]:
    """Every line ending reads as a line feed, except in an export, whose text is kept byte for byte."""
    try:
        encoding = _encoding(origin)
        packed = ", gzipped" if _is_gzipped(origin) else ""
        origin.report.form = {"cp1252": "Windows-1252"}.get(encoding, encoding.upper()) + packed
        origin.unit = "line"
        with _binary(origin) as binary:
            newline = "\n" if origin.settings.exported else None
            yield io.TextIOWrapper(binary, "utf-8-sig" if encoding == "utf-8" else encoding, newline=newline)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise DataError(f"{origin.name} is a damaged or incomplete gzip file. Copy it again.") from None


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


def _is_gzipped(origin: Origin) -> bool:
    with origin.path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _binary(origin: Origin) -> BinaryIO:
    return cast(BinaryIO, gzip.open(origin.path) if _is_gzipped(origin) else origin.path.open("rb"))


def _blocks(origin: Origin) -> Iterator[bytes]:
    expanded, stored = 0, origin.path.stat().st_size
    with origin.path.open("rb") as file:
        binary = gzip.GzipFile(fileobj=file) if _is_gzipped(origin) else file
        limits.check_size(origin.name, stored, stored, limits.MAX_TEXT)
        while block := binary.read(BLOCK):
            expanded += len(block)
            limits.check_size(origin.name, expanded, file.tell(), limits.MAX_TEXT)
            yield block


def _encoding(origin: Origin) -> str:
    """Decided on the whole file, whose size is checked on the way."""
    stated = origin.settings.encoding or _marked_encoding(origin)
    line = _first_undecodable_line(origin, stated or "utf-8")
    if line is None:
        return stated or "utf-8"
    if stated is None and _is_western(origin):
        message = "It is not UTF-8 and was read as Windows-1252. If letters look wrong, {}."
        remedy = origin.setting("encoding")
        origin.report.notes.append(Finding("windows_1252", message.format(remedy)))
        return "cp1252"
    remedy = origin.setting('its encoding, such as encoding = "cp1251",')
    raise DataError(
        f"{origin.name}, line {line}: the text is not valid {(stated or 'utf-8').upper()}. "
        f"Save the whole file as UTF-8, or {remedy}."
    )


def _marked_encoding(origin: Origin) -> str | None:
    with _binary(origin) as binary:
        start = binary.read(64)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 > 4 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _first_undecodable_line(origin: Origin, encoding: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for block in _blocks(origin):
            line += decoder.decode(block).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None


def _is_western(origin: Origin) -> bool:
    """Whether the file reads as Windows-1252, and is not another script, or UTF-8 with some damage."""
    for block in _blocks(origin):
        if not block.isascii() and (_NOT_WESTERN.search(block) or _UTF8_LETTER.search(block)):
            return False
    return _first_undecodable_line(origin, "cp1252") is None
