"""Ways to damage a file. Each takes its bytes and a `random.Random`, and gives other bytes."""

import copy
import io
import json
import re
import zipfile
from contextlib import suppress

TOKEN = re.compile(rb"\s+|-?\d+(?:\.\d*)?(?:e-?\d+)?|[%\w.]+(?:::\w+)?|.", re.S)
NUMBERS = b"""0 0 1 1 -1 -1 2 -2 3 4 5 7 9 64 -100 1000 100000 2147483647 -2147483649 4294967296
    9223372036854775807 -9223372036854775808 18446744073709551616 0.0 0.5 -1.5 1e-45 1e38 1e400
    inf nan"""
ODDITIES = [
    *b"( ) [ ] { } [] () , ; : = ' \" \\ # % - * None true \0 \xff \xc3\xa9".split(),
    *(b"\n", b"[" * 3000, b"(" * 200, b"-" * 3000, b"9" * 5000, b"a" * 5000, b", 1" * 70),
]


def mutated_text(text, draw):
    """Most changes keep the syntax, so as to get past the parser."""
    tokens = TOKEN.findall(text) or [b""]
    numbers = [at for at, token in enumerate(tokens) if re.match(rb"-?\d", token)] or [0]
    words = [at for at, token in enumerate(tokens) if re.match(rb"[%A-Za-z]", token)] or [0]
    at, way = draw.randrange(len(tokens)), draw.random()
    if way < 0.5:
        tokens[draw.choice(numbers)] = draw.choice(NUMBERS.split())
    elif way < 0.7:
        at, other = draw.choice(words), draw.choice(words)
        alike = [n for n in words if tokens[max(n - 2, 0) : n] == tokens[max(at - 2, 0) : at]]
        tokens[at] = tokens[draw.choice([other, *alike])]
    elif way < 0.8:
        tokens[at : at + draw.randint(0, 1)] = [draw.choice(ODDITIES)]
    elif way < 0.9:
        tokens[at : at + 3] = tokens[at : at + 3] * draw.choice([0, 0, 2])
    else:
        lines = text.splitlines(keepends=True) or [b""]
        line = lines.pop(draw.randrange(len(lines)))
        for _ in range(draw.randint(0, 2)):
            lines.insert(draw.randint(0, len(lines)), line)
        return b"".join(lines)
    return b"".join(tokens)


def mutated_bytes(data, draw):
    at = draw.randrange(min(len(data), draw.choice([56, 56, len(data)])) or 1)
    new = draw.choice([bytes([draw.randrange(9)]), draw.randbytes(1), b"\xff" * 4, b"\0" * 4])
    ways = data[:at] + new + data[at + len(new) :], data[:at] + new + data[at:], data[:at]
    return draw.choices(ways, [8, 1, 1])[0]


def mutated_json(text, draw):
    """Most changes keep the syntax, and most of those are to the nodes."""

    def places(tree):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield tree, key
            yield from places(item) if isinstance(item, dict | list) else ()

    if draw.random() < 0.1:
        return mutated_text(text, draw)
    root = json.loads(text)
    nodes = [owner[key] for owner, key in places(root) if key == "nodes"]
    found = list(places(nodes if nodes and draw.random() < 0.7 else root))
    way, numbers = draw.random(), [x for x in found if type(x[0][x[1]]) in (int, float)]
    owner, key = draw.choice(numbers if way < 0.4 and numbers else found)
    if way < 0.4:
        owner[key] = json.loads(draw.choice(NUMBERS.split()[:-2]))
    elif way < 0.8:
        owner[key] = copy.deepcopy(draw.choice([x[k] for x, k in found if k == key]))
    elif way < 0.9:
        owner[key] = draw.choice([None, [], {}, "", True, -1, 0.5, "a" * 5000, "\ud800"])
    else:
        del owner[key]
    return json.dumps(root).encode()


def mutated_archive(data, draw):
    from export_archives import PROGRAM, written

    with suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as archive:  # unless it is damaged
        members = {name: archive.read(name) for name in archive.namelist()}
        configs = [name for name in members if name.endswith("config.json")]
        if name := draw.choice([PROGRAM] * 14 + configs + [draw.choice([*members]), None]):
            mutated = mutated_json if name.endswith(".json") else mutated_bytes
            members[name] = mutated(members[name], draw)
            return written(members, io.BytesIO()).getvalue()
    return mutated_bytes(data, draw)
