"""Reports a real model's perplexity for each type of weights and of KV cache.

Baton's figures come through its HTTP API. For each GGUF file, llama.cpp scores the
same tokens from the same file, and a difference of more than 1% fails the run.
It needs the packages of bench/requirements.txt.
"""

import argparse
import ctypes
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from pydoc_data.topics import topics

import llama_cpp
import numpy as np
from gguf import GGMLQuantizationType
from gguf_convert import convert
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
FILE_TYPES = ("F16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0")
LOAD_OPTIONS = {
    "BF16 safetensors": (),
    "with `--kv_cache_dtype int8`": ("--kv_cache_dtype", "int8"),
    "with `--quantization q8_0`": ("--quantization", "q8_0"),
    "with `--quantization q4_0`": ("--quantization", "q4_0"),
}
# Chapters of Python's language reference, which every Python carries for help().
TOPICS = ("objects", "execmodel", "customization", "types", "compound")
PASSAGE_TOKENS = 512
TOLERANCE = 0.01
TIMEOUT_SECONDS = 300

Passages = list[list[int]]


def parse_arguments() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baton", type=Path, required=True, help="the binary")
    parser.add_argument("--passages", type=int, default=4, help="of 512 tokens each")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument(
        "--files",
        type=Path,
        default=cache / "baton-dev" / "perplexity",
        help="where the GGUF files are kept between runs",
    )
    return parser.parse_args()


def download() -> Path:
    """Asks for each file by name, since a mirror may serve no listing."""
    for name in MODEL_FILES:
        hf_hub_download(MODEL, name)
    return Path(hf_hub_download(MODEL, "model.safetensors")).parent


def gguf_file(folder: Path, files: Path, kind: str) -> Path:
    """Converts the model to F16, and has llama.cpp quantize that."""
    path = files / f"{folder.name}-{kind}.gguf"
    if path.exists():
        return path
    files.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=files) as scratch:
        draft = Path(scratch, path.name)
        if kind == "F16":
            convert(folder, draft, lambda _: GGMLQuantizationType.F16, "smollm")
        else:
            quantize(gguf_file(folder, files, "F16"), draft, kind)
        return draft.replace(path)


def quantize(source: Path, out: Path, kind: str) -> None:
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(out), ctypes.byref(options)):
        sys.exit(f"llama.cpp could not quantize {source} to {kind}")


def cut_passages(model: Path, count: int) -> Passages:
    with closing(llama_cpp.Llama(str(model), vocab_only=True, verbose=False)) as llama:
        text = "\n".join(topics[name] for name in TOPICS)
        ids = llama.tokenize(text.encode(), add_bos=False)
    if not 1 <= count <= len(ids) // PASSAGE_TOKENS:
        sys.exit(f"--passages must be from 1 to {len(ids) // PASSAGE_TOKENS}")
    return [ids[i * PASSAGE_TOKENS : (i + 1) * PASSAGE_TOKENS] for i in range(count)]


def perplexity(logprobs: list[float]) -> float:
    return math.exp(-math.fsum(logprobs) / len(logprobs))


def score_with_llama_cpp(model: Path, passages: Passages, threads: int) -> float:
    llama = llama_cpp.Llama(
        str(model),
        n_ctx=PASSAGE_TOKENS,
        n_threads=threads,
        n_threads_batch=threads,
        logits_all=True,
        verbose=False,
    )
    logprobs: list[float] = []
    with closing(llama):
        for ids in passages:
            llama.reset()  # type: ignore[no-untyped-call, unused-ignore]
            llama.eval(ids)
            logits = llama.scores[: len(ids) - 1]
            logits = logits - logits.max(axis=1, keepdims=True)
            chosen = logits[np.arange(len(logits)), ids[1:]]
            logprobs += (chosen - np.log(np.exp(logits).sum(axis=1))).tolist()
    return perplexity(logprobs)


@contextmanager
def serve(baton: Path, model: Path, *flags: str) -> Iterator[str]:
    """Yields the URL of a worker on loopback."""
    with tempfile.TemporaryDirectory() as folder:
        address = Path(folder, "address")
        command = [str(baton), "serve", str(model), "--port", "0", *flags]
        command += ["--report_addr", str(address), "--served_model_name", "scored"]
        command += ["--weight_cache=false", "--log_level", "warning"]
        with subprocess.Popen(command) as process:
            try:
                deadline = time.monotonic() + TIMEOUT_SECONDS
                while not address.exists():
                    if process.poll() is not None or time.monotonic() > deadline:
                        sys.exit(f"{' '.join(command)} did not become ready")
                    time.sleep(0.02)
                yield f"http://{address.read_text().strip()}"
            finally:
                process.terminate()


def score_with_baton(url: str, passages: Passages) -> float:
    logprobs: list[float] = []
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for ids in passages:
        body = {"model": "scored", "prompt": ids, "max_tokens": 0}
        request = urllib.request.Request(
            f"{url}/v1/completions",
            json.dumps(body | {"echo": True, "logprobs": 0}).encode(),
            {"Content-Type": "application/json"},
        )
        with opener.open(request, timeout=TIMEOUT_SECONDS) as reply:
            scores = json.load(reply)["choices"][0]["logprobs"]["token_logprobs"]
        if len(scores) != len(ids):
            sys.exit(f"Baton scored {len(scores)} tokens of {len(ids)}")
        logprobs += scores[1:]
    return perplexity(logprobs)


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator, unused-ignore]
def log_errors(level: int, text: bytes, _: ctypes.c_void_p) -> None:
    error_level = 4
    if level == error_level:
        print(text.decode(errors="replace"), end="", file=sys.stderr)


def main() -> None:
    arguments = parse_arguments()
    llama_cpp.llama_log_set(log_errors, ctypes.c_void_p())
    folder = download()
    files = {kind: gguf_file(folder, arguments.files, kind) for kind in FILE_TYPES}
    passages = cut_passages(files["F16"], arguments.passages)

    def ours(model: Path, *flags: str) -> float:
        threads = ("--threads", str(arguments.threads))
        with serve(arguments.baton, model, *threads, *flags) as url:
            return score_with_baton(url, passages)

    print(f"{MODEL}, {len(passages)} passages of {PASSAGE_TOKENS} tokens\n")
    print("| Weights | Baton | llama.cpp | Difference |\n| --- | --- | --- | --- |")
    for name, flags in LOAD_OPTIONS.items():
        print(f"| {name} | {ours(folder, *flags):.3f} | | |", flush=True)
    failed = []
    for kind, path in files.items():
        own = ours(path)
        theirs = score_with_llama_cpp(path, passages, arguments.threads)
        gap = own / theirs - 1
        print(f"| GGUF {kind} | {own:.3f} | {theirs:.3f} | {gap:+.2%} |", flush=True)
        if not abs(gap) <= TOLERANCE:
            failed.append(kind)
    if failed:
        sys.exit(f"more than {TOLERANCE:.0%} from llama.cpp: {', '.join(failed)}")


if __name__ == "__main__":
    main()
