"""A small byte-level tokenizer with SmolVLM's special tokens."""

from functools import cache

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

SPECIAL = ["<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<global-img>", "<image>"]
END_ID = 1

_CORPUS = [
    "User: Is there a cat? Is there a dog? Assistant: Yes No. Describe this image in one short sentence.",
    '{"name": "car door", "kind": "dent", "count": 12, "damaged": true, "where": null, "colour": ["red", false]}',
    '{"name":"car","kind":"cup","count":30,"damaged":false,"items":[{"colour":"blue"},{"colour":"green"}]}',
    "the red cup on the table, the person on the left, café 猫",
]


@cache
def _trained():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=500, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([line.replace("猫", "") for line in _CORPUS], trainer)
    return tokenizer.to_str()


def small_tokenizer():
    return Tokenizer.from_str(_trained())
