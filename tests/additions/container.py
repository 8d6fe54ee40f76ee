import ast
import itertools
import re
import types

from shardwright.containers.base import Container, Record
from shardwright.containers.fields import Field


class Lines(Container):
    suffix = ".lines"
    file_name = re.compile(r"\.lines$")

    def recognises(self, path):
        return path.endswith(self.suffix)

    def serialize(self, fields):
        return repr({key: tuple(field) for key, field in sorted(fields)}).encode()

    def parse(self, payload):
        return {key: Field(*held) for key, held in ast.literal_eval(payload.decode()).items()}

    def writer(self, write, compression):
        def add(payload):
            write(payload + b"\n")
            return len(payload) + 1

        return types.SimpleNamespace(add=add, close=lambda: None)

    def read(self, file, skip=0):
        return itertools.islice((Record(n, 0, line) for n, line in enumerate(file)), skip, None)
