"""The benchmark's real data.

glosses-1m is 1,000,000 rows and 10,000 queries of 384 float32: lines of GCIDE, FOLDOC and WordNet, as
Debian packages them, embedded by sentence-transformers/all-MiniLM-L6-v2. Fashion-MNIST is Zalando
Research's. The ColBERT documents are the same lines, nine to a document, by colbert-ir/colbertv2.0.
`fetch` needs the network and apt; `glosses` then needs only a GPU, so the folder can be carried
to a machine that has no network.
"""

import gzip
import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

ROWS, QUERIES = 1_000_000, 10_000
_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_COLBERT = "colbert-ir/colbertv2.0"
_DOCUMENTS, _LINES_PER_DOCUMENT, _COLBERT_QUERIES, _QUERY_TOKENS = 100_000, 9, 256, 32
# In the vocabulary that both models share.
_QUERY_MARK, _DOCUMENT_MARK, _START, _END, _MASK = 1, 2, 101, 102, 103
_PACKAGES = "dict-gcide", "dict-foldoc", "wordnet-base", "dataset-fashion-mnist"
_IMAGES = "train-images-idx3-ubyte.gz", "t10k-images-idx3-ubyte.gz"
_TOKENS_PER_LINE = 24
_SCALE = ":scale"


def fetch(folder: Path) -> None:
    """Put the lines, their tokens, the models and the images into `folder`, unless they are there."""
    for model, config, weights in (
        (_MODEL, "config.json", "model.npz"),
        (_COLBERT, "colbert.json", "colbert.npz"),
    ):
        if not (folder / weights).exists():
            _fetch_model(model, folder / config, folder / weights)
    if all((folder / name).exists() for name in ("tokens.npz", "lines.xz", *_IMAGES)):
        return
    from huggingface_hub import hf_hub_download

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


def colbert(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The documents' float16 tokens end to end, their counts, and the queries; embedded on first use."""
    path = folder / "colbert-tokens.npz"
    if not path.exists():
        np.savez(partial := path.with_suffix(".partial.npz"), *_embedded_tokens(folder))
        partial.replace(path)
    return tuple(np.load(path).values())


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


def _fetch_model(name: str, config: Path, weights: Path) -> None:
    from huggingface_hub import hf_hub_download

    config.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(hf_hub_download(name, "config.json"), config)
    np.savez_compressed(weights, **_rounded_weights(hf_hub_download(name, "model.safetensors")))


def _rounded_weights(weights_file: str) -> dict[str, np.ndarray]:
    """Matrices as int8 with a scale a row, which makes the folder a quarter of the size."""
    from safetensors.numpy import load_file

    weights = load_file(weights_file)
    for name in [name for name, values in weights.items() if values.ndim == 2 and values.dtype.kind == "f"]:
        weights[name + _SCALE] = scale = np.abs(weights[name]).max(axis=1, keepdims=True) / 127 + 1e-12
        weights[name] = np.rint(weights[name] / scale).astype(np.int8)
    return weights


def _bert(config: Path, weights_file: Path, prefix: str = "") -> tuple[Any, dict[str, Any]]:
    """The encoder on the GPU, and all the file's weights."""
    import torch
    from transformers import BertConfig, BertModel

    stored, model = dict(np.load(weights_file)), BertModel(BertConfig.from_json_file(config))
    weights = {
        name: torch.from_numpy(values * stored.get(name + _SCALE, 1)) for name, values in stored.items()
    }
    model.load_state_dict({name: weights[prefix + name] for name in model.state_dict()})
    return model.half().cuda().eval(), weights


def _embedded_tokens(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    import torch

    model, weights = _bert(folder / "colbert.json", folder / "colbert.npz", "bert.")
    projection = weights["linear.weight"].half().cuda()
    all_lines = np.load(folder / "tokens.npz")["tokens"][: _DOCUMENTS * _LINES_PER_DOCUMENT]
    documents = _marked(all_lines.reshape(_DOCUMENTS, -1), _DOCUMENT_MARK)
    asked = _marked(np.random.default_rng(0).choice(all_lines, _COLBERT_QUERIES), _QUERY_MARK)
    asked = np.pad(asked, ((0, 0), (0, _QUERY_TOKENS - asked.shape[1])))

    def encoded(ids: Any, filling: int) -> Any:
        states = model(input_ids=ids.where(ids != 0, filling), attention_mask=ids != 0).last_hidden_state
        return torch.nn.functional.normalize((states @ projection.T).float(), dim=2).half()

    with torch.inference_mode():
        batches = (ids[:, ids.any(dim=0)] for ids in torch.from_numpy(documents).cuda().split(1000))
        tokens = torch.cat([encoded(ids, 0)[ids != 0] for ids in batches]).cpu().numpy()
        queries = encoded(torch.from_numpy(asked).cuda(), _MASK).cpu().numpy()
    torch.cuda.empty_cache()
    return tokens, np.count_nonzero(documents, axis=1), queries


def _marked(lines: np.ndarray, mark: int) -> np.ndarray:
    """Each row's words between ColBERT's marks, followed by zeros."""
    words = np.where((lines == _START) | (lines == _END), 0, lines).astype(np.int32)
    ids = np.column_stack([np.full((len(words), 2), (_START, mark)), words, np.full(len(words), _END)])
    return np.take_along_axis(ids, np.argsort(ids == 0, axis=1, kind="stable"), 1)


def _embedded(folder: Path) -> np.ndarray:
    import torch

    model = _bert(folder / "config.json", folder / "model.npz")[0]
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
