"""A model folder with random weights and a made-up vocabulary, for work that must download nothing."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers


def random_encoder(folder: Path, words: Iterable[str], kind: str, **shape: Any) -> str:
    """`kind` is a Hugging Face model type, and `shape` the rest of its config. Each of the words is one token."""
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys(["[PAD]", "[UNK]", *"0123456789.?", *words]))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    splitters = [tokenizers.pre_tokenizers.Whitespace(), tokenizers.pre_tokenizers.Digits(individual_digits=True)]
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(splitters)
    transformers.logging.disable_progress_bar()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]").save_pretrained(folder)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(vocabulary), **shape)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)
