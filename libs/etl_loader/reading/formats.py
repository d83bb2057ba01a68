"""The formats that Lakedrop reads."""

from etl_loader.reading.json.format import JsonFormat
from etl_loader.reading.protocol import Format, InputFile, Reader

# The first that recognises a file reads it. JSON is last, and takes every file.
FORMATS: tuple[Format, ...] = (JsonFormat(),)


def open_reader(file: InputFile) -> Reader:
    return next(each for each in FORMATS if each.recognises(file)).open(file)
