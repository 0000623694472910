"""Publishes KV events on loopback with pyzmq and msgspec, in one engine's encoding.

Usage: kv_publisher.py vllm | vllm-array | sglang | sglang-array

It prints its two addresses, and then obeys each line of its input and prints "done".
Prompt N is the 64 tokens from 64 * N on, under the cache salt "salt".
"""

import hashlib
import os
import sys
import time
from typing import Any

import msgspec
import zmq

PROMPT_TOKENS = 64
Fields = dict[str, Any]


class Encoding:
    """Makes events as one release of one engine does."""

    def __init__(self, style: str) -> None:
        self.is_vllm = style.startswith("vllm")
        self.as_array = style.endswith("array")
        self.block_size = 16 if self.is_vllm else 1
        self.types: dict[str, type[msgspec.Struct]] = {}

    def event(self, kind: str, fields: Fields) -> msgspec.Struct:
        if kind not in self.types:
            self.types[kind] = msgspec.defstruct(
                kind, list(fields), tag=True, array_like=self.as_array
            )
        return self.types[kind](**fields)

    def hash(self, end: int) -> int | bytes:
        """Names the block that ends before a token."""
        digest = hashlib.sha256(str(end).encode()).digest()
        if self.is_vllm and self.as_array:
            return digest
        return int.from_bytes(digest[:8], "big", signed=not self.is_vllm)

    def hashes(self, start: int, end: int) -> list[int | bytes]:
        size = self.block_size
        return [self.hash(at + size) for at in range(start, end, size)]

    def stored(self, start: int, end: int) -> msgspec.Struct:
        is_first = start % PROMPT_TOKENS == 0
        fields: Fields = {
            "block_hashes": self.hashes(start, end),
            "parent_block_hash": None if is_first else self.hash(start),
            "token_ids": list(range(start, end)),
            "block_size": self.block_size,
            "lora_id": None,
            "medium": "GPU",
        }
        if self.is_vllm:
            keys = [("salt",) if is_first else None, None]
            fields |= {"lora_name": None, "extra_keys": keys, "group_idx": 0}
        elif self.as_array:
            fields["metadata"] = {"cache_salt": "salt"}
        else:
            fields["cache_salt"] = "salt"
        return self.event("BlockStored", fields)

    def removed(self, start: int, end: int) -> msgspec.Struct:
        fields = {"block_hashes": self.hashes(start, end), "medium": "GPU"}
        return self.event("BlockRemoved", fields)


class Publisher:
    """One rank's two sockets. XPUB is a PUB that tells when someone has subscribed."""

    def __init__(self, encoding: Encoding, addresses: list[str]) -> None:
        self.encoding = encoding
        self.context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self.events = self.context.socket(zmq.XPUB)
        self.replay = self.context.socket(zmq.ROUTER)
        self.addresses = []
        for socket, address in zip((self.events, self.replay), addresses, strict=True):
            socket.bind(address)
            self.addresses.append(socket.getsockopt_string(zmq.LAST_ENDPOINT))
        self.batches: list[bytes] = []
        self.loses_next = False

    def send(self, payload: bytes) -> None:
        if not self.loses_next:
            number = len(self.batches).to_bytes(8, "big")
            self.events.send_multipart((b"kv", number, payload))
        self.batches.append(payload)
        self.loses_next = False

    def publish(self, *events: msgspec.Struct) -> None:
        self.send(msgspec.msgpack.encode([time.time(), events, 0]))

    def answer_replay(self) -> None:
        client, _, start = self.replay.recv_multipart()
        head = [client, b""]
        if self.encoding.is_vllm and not self.encoding.as_array:
            head.append(b"kv")
        for number in range(int.from_bytes(start, "big"), len(self.batches)):
            reply = [*head, number.to_bytes(8, "big"), self.batches[number]]
            self.replay.send_multipart(reply)
        self.replay.send_multipart([*head, b"\xff" * 8, b""])

    def obey(self, command: str, prompts: range) -> None:
        make = self.encoding
        for prompt in prompts:
            start, end = prompt * PROMPT_TOKENS, (prompt + 1) * PROMPT_TOKENS
            middle = (start + end) // 2
            if command == "store":
                self.publish(make.stored(start, middle), make.stored(middle, end))
            elif command == "halve":
                self.publish(make.removed(middle, end))
        if command == "subscriber":
            self.events.recv()
        elif command == "lose":
            self.loses_next = True
        elif command == "garble":
            self.send(b"\xc1")
        elif command == "clear":
            self.publish(make.event("AllBlocksCleared", {}))


def main() -> None:
    publisher = Publisher(Encoding(sys.argv[1]), ["tcp://127.0.0.1:*"] * 2)
    print(*(a.removeprefix("tcp://") for a in publisher.addresses), flush=True)
    while True:
        if publisher.replay in zmq.select([publisher.replay, 0], [], [])[0]:
            publisher.answer_replay()
            continue
        if not (words := os.read(0, 100).decode().split()):
            return publisher.context.destroy(linger=0)
        if words[0] == "restart":
            publisher.context.destroy(linger=0)
            publisher = Publisher(publisher.encoding, publisher.addresses)
        publisher.obey(words[0], range(*map(int, words[1:] or ["0"])))
        print("done", flush=True)


if __name__ == "__main__":
    main()
