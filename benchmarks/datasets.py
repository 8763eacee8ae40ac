"""The benchmark's real data.

glosses-1m is 1,000,000 rows and 10,000 queries of 384 float32: lines of GCIDE, FOLDOC and WordNet, as
Debian packages them, embedded by sentence-transformers/all-MiniLM-L6-v2. Fashion-MNIST is Zalando
Research's. `fetch` needs the network and apt; `glosses` then needs only a GPU, so the folder can be carried
to a machine that has no network.
"""

import gzip
import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

ROWS, QUERIES = 1_000_000, 10_000
_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_PACKAGES = "dict-gcide", "dict-foldoc", "wordnet-base", "dataset-fashion-mnist"
_IMAGES = "train-images-idx3-ubyte.gz", "t10k-images-idx3-ubyte.gz"
_TOKENS_PER_LINE = 24
_SCALE = ":scale"


def fetch(folder: Path) -> None:
    """Put the lines, their tokens, the model and the images into `folder`, unless they are there."""
    if all(
        (folder / name).exists() for name in ("tokens.npz", "lines.xz", "model.npz", "config.json", *_IMAGES)
    ):
        return
    from huggingface_hub import hf_hub_download

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "download", "-qq", *_PACKAGES], cwd=scratch, check=True)
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, scratch], check=True)
        share = Path(scratch, "usr/share")
        for name in _IMAGES:
            shutil.copy(share / "datasets/fashion-mnist" / name, folder)
        distinct = _distinct_lines(share)
    (folder / "lines.xz").write_bytes(lzma.compress("\n".join(distinct).encode()))
    # Pairs of lines make up the count.
    pairs = (" ".join(distinct[2 * i : 2 * i + 2]) for i in range(ROWS + QUERIES - len(distinct)))
    tokens = _tokenised([*distinct, *pairs], hf_hub_download(_MODEL, "tokenizer.json"))
    shutil.copy(hf_hub_download(_MODEL, "config.json"), folder / "config.json")
    np.savez_compressed(
        folder / "model.npz", **_rounded_weights(hf_hub_download(_MODEL, "model.safetensors"))
    )
    np.savez_compressed(folder / "tokens.npz", tokens=tokens)


def glosses(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """(rows, queries), embedded on first use."""
    path = folder / "glosses-1m.npy"
    if not path.exists():
        partial = path.with_suffix(".partial.npy")
        np.save(partial, _embedded(folder))
        partial.replace(path)
    vectors = np.load(path)
    return vectors[:ROWS], vectors[ROWS:]


def lines(folder: Path) -> list[str]:
    return lzma.decompress((folder / "lines.xz").read_bytes()).decode().split("\n")


def fashion_mnist(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """(60,000 rows, 10,000 queries) of 784 float32."""
    rows, queries = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=16).reshape(-1, 784)
        for name in _IMAGES
    )
    return rows.astype(np.float32), queries.astype(np.float32)


def _distinct_lines(share: Path) -> list[str]:
    """Those of two words or more, in lower case."""
    texts = []
    for name in ("gcide", "foldoc"):
        texts += gzip.decompress((share / f"dictd/{name}.dict.dz").read_bytes()).decode("latin1").splitlines()
    for word_class in ("noun", "verb", "adj", "adv"):
        for entry in (share / f"wordnet/data.{word_class}").read_text().splitlines():
            texts += entry.partition(" | ")[2].split(";")
    worded = (re.findall("[a-z']+", text.lower()) for text in texts)
    return list({" ".join(words): None for words in worded if len(words) > 1})


def _tokenised(lines: list[str], tokenizer_file: str) -> np.ndarray:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_file)
    tokenizer.enable_truncation(_TOKENS_PER_LINE)
    tokenizer.enable_padding(length=_TOKENS_PER_LINE)
    batches = (tokenizer.encode_batch(lines[at : at + 50_000]) for at in range(0, len(lines), 50_000))
    return np.concatenate([np.array([line.ids for line in batch], np.uint16) for batch in batches])


def _rounded_weights(weights_file: str) -> dict[str, np.ndarray]:
    """Matrices as int8 with a scale a row, which makes the folder a quarter of the size."""
    from safetensors.numpy import load_file

    weights = load_file(weights_file)
    for name in [name for name, values in weights.items() if values.ndim == 2 and values.dtype.kind == "f"]:
        weights[name + _SCALE] = scale = np.abs(weights[name]).max(axis=1, keepdims=True) / 127 + 1e-12
        weights[name] = np.rint(weights[name] / scale).astype(np.int8)
    return weights


def _embedded(folder: Path) -> np.ndarray:
    import torch
    from transformers import BertConfig, BertModel

    stored = dict(np.load(folder / "model.npz"))
    model = BertModel(BertConfig.from_json_file(folder / "config.json"))
    model.load_state_dict(
        {name: torch.from_numpy(stored[name] * stored.get(name + _SCALE, 1)) for name in model.state_dict()}
    )
    model = model.half().cuda().eval()
    tokens = np.random.default_rng(0).permutation(np.load(folder / "tokens.npz")["tokens"])
    parts = []
    with torch.inference_mode():
        for ids in torch.from_numpy(tokens.astype(np.int32)).cuda().split(20_000):
            words = ids != 0
            states = model(input_ids=ids, attention_mask=words).last_hidden_state.float()
            parts.append(torch.nn.functional.normalize((states * words[..., None]).sum(dim=1)))
    vectors = torch.cat(parts).cpu().numpy()
    del model, parts, states
    torch.cuda.empty_cache()
    return vectors
