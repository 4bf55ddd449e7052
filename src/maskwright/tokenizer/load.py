"""Loading the tokenizer of a model folder, in any of the forms that Hugging Face has used."""

from typing import Any

import tokenizers
from tokenizers import models

from maskwright.errors import InputError, MaskwrightError, first_line
from maskwright.locations import ModelLocation
from maskwright.storage import read_json
from maskwright.tokenizer import pipelines
from maskwright.tokenizer.core import Tokenizer


def load_tokenizer(location: ModelLocation) -> Tokenizer:
    path = location.find("tokenizer_config.json")
    config = read_json(path) if path else {}
    roles = {
        key.removesuffix("_token"): value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    try:
        backend = _backend(location, config)
    except MaskwrightError:
        raise
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise InputError(f"{location}: its tokenizer is damaged: {first_line(error)}") from None
    return Tokenizer(backend, str(location), roles)


def _backend(location: ModelLocation, config: dict[str, Any]) -> tokenizers.Tokenizer:
    if whole := location.find("tokenizer.json"):
        return tokenizers.Tokenizer.from_buffer(whole.read_bytes())
    if pieces := location.find("vocab.txt"):
        backend = pipelines.wordpiece(
            models.WordPiece.from_file(str(pieces), unk_token="[UNK]"),
            lowercase=config.get("do_lower_case", True),
            strip_accents=config.get("strip_accents"),
            split_han=config.get("tokenize_chinese_chars", True),
        )
        pipelines.frame_as_bert(backend)
    elif (vocabulary := location.find("vocab.json")) and (merges := location.find("merges.txt")):
        model = models.BPE.from_file(str(vocabulary), str(merges))
        backend = pipelines.byte_level(model, keep_marks=False)
        pipelines.frame_as_roberta(backend)
    else:
        raise InputError(
            f"{location}: has no tokenizer.json, vocab.txt, or vocab.json with merges.txt"
        )
    if added := location.find("added_tokens.json"):
        ids = read_json(added)
        tokens = sorted(ids, key=ids.__getitem__)
        backend.add_tokens([token for token in tokens if backend.token_to_id(token) is None])
    return backend
