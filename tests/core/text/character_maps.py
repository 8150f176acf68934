"""SentencePiece's compiled normalisation rules, built from a small table."""

import base64
import itertools
import struct

RULES = {"ﬁ": "fi", "\n": " ", "\x01": "", "e\u0301": "é", "Ａ": "A", "…": "...", "²": "2", "\u00a0": " "}  # noqa: RUF001


def precompiled(rules=RULES):
    """Each node of the trie gets a block of 256 units to itself."""
    units, replacements = {}, b""
    blocks = itertools.count(256, 256)

    def add(place, label, below):
        nonlocal replacements
        block = next(blocks)
        units[place] = (place ^ block) << 10 | (b"" in below) << 8 | label
        if b"" in below:
            units[block] = 1 << 31 | len(replacements)
            replacements += below[b""] + b"\0"
        for byte in {key[0] for key in below if key}:
            add(
                block ^ byte,
                byte,
                {key[1:]: value for key, value in below.items() if key[:1] == bytes([byte])},
            )

    add(0, 0, {key.encode(): value.encode() for key, value in rules.items()})
    trie = b"".join(struct.pack("<I", units.get(place, 0)) for place in range(next(blocks)))
    return struct.pack("<I", len(trie)) + trie + replacements


def precompiled_stage(blob=None):
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(blob or precompiled()).decode()}
