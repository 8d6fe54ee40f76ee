"""Changes keys of a README's header and marked sections of its text, and nothing else in it."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, Self

_HEADER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_MARK = "<!-- shardwright: {} {} -->"
_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$]|^[#+=:-]|#$|(?<=\d)[.)](?=\s|$)")


@dataclasses.dataclass(frozen=True)
class Readme:
    """Its methods raise ValueError where its owner has left it unreadable."""

    header: str = ""
    body: str = ""

    @classmethod
    def parse(cls, data: bytes) -> Self:
        text = data.decode("utf-8-sig").replace("\r\n", "\n")
        found = _HEADER.match(text)
        return cls(found[1], text[found.end() :]) if found else cls("", text)

    @staticmethod
    def marks(data: bytes, section: str) -> bool:
        """True if a file has the section, even if it cannot be parsed."""
        return _MARK.format("begin", section).encode() in data

    @property
    def is_empty(self) -> bool:
        return not (self.header + self.body).strip()

    def to_bytes(self) -> bytes:
        return (f"---\n{self.header}---\n{self.body}" if self.header else self.body).encode()

    def keys(self) -> dict[str, Any]:
        import yaml

        try:
            found = yaml.safe_load(self.header) or {}
        except yaml.YAMLError as error:
            raise ValueError(f"its header is not YAML: {' '.join(str(error).split())}") from None
        if not isinstance(found, dict):
            raise ValueError("its header is not a table of keys")
        return found

    def with_keys(self, values: Mapping[str, Any]) -> Self:
        """Sets keys, and removes those whose value is None. The other lines stay as they are."""
        import yaml

        old = self.keys()
        changed = {key: value for key, value in values.items() if old.get(key) != value}
        if not changed:
            return self
        node = yaml.compose(self.header, yaml.SafeLoader)
        if isinstance(node, yaml.MappingNode) and node.flow_style:  # All its keys are on one line.
            return dataclasses.replace(self, header="").with_keys(old | changed)
        entries = [(key.value, key.start_mark.index) for key, _ in node.value] if node else []
        header, end = self.header, len(self.header)
        for key, start in reversed(entries):
            if key in changed:
                comments = "".join(re.findall(r"^#.*\n", header[start:end], re.MULTILINE))
                header = header[:start] + _entry(key, changed.pop(key)) + comments + header[end:]
            end = start
        return dataclasses.replace(
            self, header=header + "".join(_entry(*one) for one in changed.items())
        )

    def has_section(self, name: str) -> bool:
        return _MARK.format("begin", name) in self.body.split("\n")

    def section(self, name: str) -> str:
        begin, end = (_MARK.format(side, name) for side in ("begin", "end"))
        return f"\n{self.body}".partition(f"\n{begin}\n")[2].partition(f"\n{end}")[0].strip()

    def with_section(self, name: str, text: str, *, before: str = "") -> Self:
        """Replaces a section. A new one goes before the section `before`, or else to the end."""
        begin, end = _MARK.format("begin", name), _MARK.format("end", name)
        lines, section = self.body.split("\n"), [begin, "", text.strip("\n"), "", end]
        if begin in lines:
            start = lines.index(begin)
            if end not in lines[start:]:
                raise ValueError(f"the line {end} is missing")
            lines[start : lines.index(end, start) + 1] = section
        elif self.has_section(before):
            start = lines.index(_MARK.format("begin", before))
            lines[start:start] = [*section, ""]
        else:
            lines = [self.body.rstrip("\n"), "", *section, ""]
        return dataclasses.replace(self, body="\n".join(lines))


def as_text(text: object) -> str:
    """Returns one line of Markdown that shows a user's text as it is."""
    line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text)).strip()
    return _SPECIAL.sub(_escaped, line)


def as_paragraphs(text: str) -> str:
    return "\n".join(as_text(line.replace("\t", " ")) for line in text.strip().splitlines())


def as_code(text: str, language: str = "") -> str:
    """Returns a fenced block that nothing in the text can end."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    lines = (f" {line}" if line.startswith("<!--") else line for line in text.strip().splitlines())
    return "\n".join([fence + language, *lines, fence])


def _escaped(found: re.Match[str]) -> str:
    """Leaves alone the marks that mean nothing where they stand, so the file stays readable."""
    before, after = found.string[: found.start()], found.string[found.end() :]
    if found[0] in ".)" and not before.isdecimal():
        return found[0]
    if found[0] == "_" and before[-1:].isalnum() and after[:1].isalnum():
        return found[0]
    return f"\\{found[0]}"


def _entry(key: str, value: object) -> str:
    import yaml

    return "" if value is None else yaml.safe_dump({key: value}, sort_keys=False)
