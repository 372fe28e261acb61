"""Check the judge against llama.cpp's own server, with texts that are too long for its model.

It needs `llama-server`, and the packages `gguf`, `safetensors` and `huggingface_hub`:

python -m benchmarks.real_judge [--server PATH]

It downloads a 90 MB cross-encoder, converts it, serves it on the loopback address, and fails unless
every query is labelled and the ranker that has the order right gains weight.
"""

import argparse
import json
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

import gguf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from ulara import Aggregator

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
SUBJECTS = ("tea", "volcanoes", "chess", "bicycles", "bees", "glaciers", "violins", "comets")
HEADS = {"pooler.dense": "cls", "classifier": "cls.output"}


def convert(path: Path) -> None:
    """Write the model in llama.cpp's format."""
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text("utf-8"))
    words = Path(hf_hub_download(MODEL, "vocab.txt")).read_text("utf-8").split("\n")[:-1]
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_tokenizer_model("bert")
    # WordPiece marks the pieces that continue a word, and llama.cpp those that begin one.
    writer.add_token_list(
        [w if w[0] + w[-1] == "[]" else w[2:] if w.startswith("##") else f"▁{w}" for w in words]
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        layer, _, part = name.removeprefix("bert.").rpartition(".")
        if part != "position_ids":
            writer.add_tensor(f"{HEADS.get(layer) or names.get_name(layer)}.{part}", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def served(program: str, model: Path) -> Iterator[str]:
    """Run the server, and give its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "-m", model, "--reranking", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--threads", "1", "--log-disable"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not _is_up(f"http://127.0.0.1:{port}/health"):
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1/rerank"
        finally:
            server.terminate()


def _is_up(url: str) -> bool:
    try:
        urlopen(url, timeout=5).close()
    except URLError:
        return False
    return True


def text(subject: str, rng: random.Random) -> str:
    """Some 3,000 characters, with a table's figures, which take many tokens."""
    figures = " ".join(f"{subject} sample {rng.random():.4f};" for _ in range(140))
    return f"This article explains the history of {subject}. {figures}"


def main() -> None:
    """Print what the server says to a long text, and then how the judge fares."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="llama-server")
    program, rng = parser.parse_args().server, random.Random(0)
    items = [{"id": subject, "text": text(subject, rng)} for subject in SUBJECTS]
    with tempfile.TemporaryDirectory() as folder:
        convert(model := Path(folder, "model.gguf"))
        with served(program, model) as url, Aggregator(judge=url) as aggregator:
            body = json.dumps({"query": "tea", "documents": [items[0]["text"][:2000]]})
            try:
                urlopen(Request(url, body.encode()), timeout=60).close()
            except HTTPError as error:
                print("2,000 characters alone:", error.code, error.read().decode())
            else:
                raise SystemExit("the server takes 2,000 characters, so this checks nothing")
            for place, subject in enumerate(SUBJECTS):
                right = (items * 2)[place : place + 4]
                lists = {"right": right, "reversed": right[::-1]}
                aggregator.fuse(lists, query=f"the history of {subject}", learn=True)
            while aggregator.judge_status()["waiting"]:
                time.sleep(0.1)
    status, weights = aggregator.judge_status(), aggregator.weights()
    print(status, weights, sep="\n")
    if status["labelled"] != len(SUBJECTS) or weights["right"] <= weights["reversed"]:
        raise SystemExit("the judge failed")


if __name__ == "__main__":
    main()
