"""Download the base models and prune their 128,000 tokens: `python -m evals.classifier.base_models DIRECTORY`."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from evals.classifier import invented_data
from evals.classifier.model import WORD_EMBEDDINGS

# Both use the same tokenizer.
BASE_MODELS = {"student": "cross-encoder/nli-deberta-v3-xsmall", "teacher": "cross-encoder/nli-deberta-v3-large"}
VOCABULARY_SIZE = 60_000
FREQUENT_TOKEN_COUNT = 28_000
_FIRST_EMOJI_CODE_POINT = 0x2600


def prune_vocabulary(tokenizer_path: Path, embeddings: torch.Tensor, texts: Iterable[str]) -> tuple[str, list[int]]:
    """Return the pruned tokenizer as JSON, and the original id of each of its tokens.

    It retains the most frequent tokens, and the rare tokens whose embeddings are nearest to those in `texts`. A library
    that the training data never names thus retains its token, and what the base model knows about it.
    """
    config = json.loads(tokenizer_path.read_text())
    pieces = config["model"]["vocab"]
    config |= {"added_tokens": [], "post_processor": None, "padding": None, "truncation": None}
    config["normalizer"] = {"type": "NFKC"}
    tokenizer = Tokenizer.from_str(json.dumps(config)).compile()
    rare_ids = range(FREQUENT_TOKEN_COUNT, len(pieces))
    used_ids = sorted({token for text in texts for token in tokenizer.encode(text).ids if token in rare_ids})
    vectors = embeddings[: len(pieces)]
    vectors = torch.nn.functional.normalize(vectors - vectors[FREQUENT_TOKEN_COUNT:].mean(0), dim=1)
    similarities = torch.cat([(rows @ vectors[used_ids].T).topk(8).values.mean(1) for rows in vectors.split(4096)])
    character_ids = [
        index for index, (piece, _) in enumerate(pieces) if len(piece) == 1 and ord(piece) < _FIRST_EMOJI_CODE_POINT
    ]
    similarities[[*range(FREQUENT_TOKEN_COUNT), *used_ids, *character_ids]] = torch.inf
    retained_ids = sorted(similarities.topk(VOCABULARY_SIZE).indices.tolist())
    config["model"]["vocab"] = [[pieces[index][0], round(pieces[index][1], 2)] for index in retained_ids]
    return json.dumps(config, ensure_ascii=False, separators=(",", ":")), retained_ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    directory.mkdir(exist_ok=True)
    weights = {name: load_file(hf_hub_download(model, "model.safetensors")) for name, model in BASE_MODELS.items()}
    texts = [turn.message.text for turn in invented_data.load_turns()]
    texts += [text for group in invented_data.load_pair_groups() for text, _ in group.later]
    tokenizer_path = Path(hf_hub_download(BASE_MODELS["student"], "tokenizer.json"))
    tokenizer_json, retained_ids = prune_vocabulary(tokenizer_path, weights["student"][WORD_EMBEDDINGS], texts)
    (directory / "tokenizer.json").write_text(tokenizer_json)
    for name, base in weights.items():
        base[WORD_EMBEDDINGS] = base[WORD_EMBEDDINGS][retained_ids]
        save_file(base, directory / f"{name}-base.safetensors")


if __name__ == "__main__":
    main()
