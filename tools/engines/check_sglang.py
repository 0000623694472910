"""Checks recorded calls against SGLang's own request models.

Takes the folder into which SGLang's wheel was unpacked. Reads a JSON list of
{"path", "body"} from standard input, prints each fault, and then how many calls passed.
"""

import importlib
import json
import sys
import types
from pathlib import Path
from typing import Any

ROUTER_FIELDS = ("bootstrap_", "routed_dp_rank", "disagg_prefill_dp_rank")


def load(folder: Path, name: str) -> Any:
    """Imports one module, without the package's own start-up, which needs a GPU."""
    package = types.ModuleType("sglang")
    package.__path__ = [str(folder / "sglang")]
    sys.modules.setdefault("sglang", package)
    return importlib.import_module(name)


def parse(folder: Path, path: str, body: dict[str, Any]) -> Any:
    if path == "/generate":
        contract = load(folder, "sglang.api.v1.api_types")
        return contract.GenerateRequest.from_json_value(body)
    protocol = load(folder, "sglang.srt.entrypoints.openai.protocol")
    if path == "/v1/completions":
        return protocol.CompletionRequest.model_validate(body)
    return protocol.ChatCompletionRequest.model_validate(body)


def check(folder: Path, path: str, body: dict[str, Any]) -> None:
    """The models ignore what they do not know, so each member must also be found again."""
    request = parse(folder, path, dict(body))
    for name, value in body.items():
        if not hasattr(request, name):
            raise ValueError(f"{name} is not a field")
        read = getattr(request, name)
        if name.startswith(ROUTER_FIELDS) and read != value:
            raise ValueError(f"{name} was read as {read}")


def main() -> None:
    passed = 0
    for call in json.load(sys.stdin):
        try:
            check(Path(sys.argv[1]), call["path"], call["body"])
            passed += 1
        except ValueError as fault:
            print(call, fault)
    print(passed, "passed")


if __name__ == "__main__":
    main()
