"""Continues a prompt. One artifact reads the whole prompt, and then each new token."""

import sys

from tokenizers import Tokenizer

import netkiln

MOST_TOKENS = 64

tokenizer = Tokenizer.from_file("tokenizer.json")
session = netkiln.Session("smollm2.vmfb")
ids = tokenizer.encode(sys.argv[1]).ids
written: list[int] = []
while len(written) < MOST_TOKENS:
    ids = [int(session.run({"ids": [ids]})["logits"].argmax())]
    if ids == [tokenizer.token_to_id("<|im_end|>")]:
        break
    written += ids
print(sys.argv[1] + tokenizer.decode(written))
