"""Drives vLLM's engine for peer_vllm.py: a line of JSON in, a line of JSON out.

The first line names the model, and each further one is a run. It ends with its input.
"""

import json
import os
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any


def run(
    vllm: Any, engine: Any, prompts: list[list[int]], steps: int
) -> dict[str, float]:
    """Times the steps until every stream has a first token, and then the rest."""
    sampling = vllm.SamplingParams(
        max_tokens=steps + 1, temperature=0, ignore_eos=True, detokenize=False
    )
    for prompt in prompts:
        engine.add_request(uuid.uuid4().hex, {"prompt_token_ids": prompt}, sampling)
    counts: dict[str, int] = {}

    def step() -> None:
        for output in engine.step():
            counts[output.request_id] = len(output.outputs[0].token_ids)

    start = time.perf_counter()
    while len(counts) < len(prompts):
        step()
    middle, early = time.perf_counter(), sum(counts.values())
    while engine.has_unfinished_requests():
        step()
    return {
        "prefill": sum(map(len, prompts)) / (middle - start),
        "decode": (sum(counts.values()) - early) / (time.perf_counter() - middle),
    }


def main() -> None:
    # vLLM logs to standard output, so the answers get a copy of it to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import vllm

    model = json.loads(sys.stdin.readline())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(model["config"]))
        engine = vllm.LLM(
            folder,
            load_format="dummy",
            skip_tokenizer_init=True,
            enable_prefix_caching=False,
            async_scheduling=False,  # or the first token would wait for the second
            distributed_executor_backend="uni",
            **model["options"],
        ).llm_engine
        warm_up = run(vllm, engine, [[1, 2, 3, 4]], 1)
    print(json.dumps(warm_up), file=answers, flush=True)
    for line in sys.stdin:
        print(
            json.dumps(run(vllm, engine, **json.loads(line))), file=answers, flush=True
        )


if __name__ == "__main__":
    main()
