"""A SmolVLM folder with random weights at the default model's dimensions: its work and memory, with no download."""

import dataclasses
import json

import torch
from tokenizers import Tokenizer
from transformers import (
    Dinov2Config,
    Dinov2Model,
    Idefics3Config,
    Idefics3ForConditionalGeneration,
    OwlViTConfig,
    OwlViTForObjectDetection,
    PreTrainedTokenizerFast,
)

from tests.fakes.tiny_sam2 import write_tiny_sam2
from tests.fakes.tiny_smolvlm import TEMPLATE, write_letter_tokenizer
from tests.fakes.tokenizer import small_tokenizer
from vision_decode.models.checkpoints import fingerprint
from vision_decode.models.dinov2 import SUBFOLDER as DINOV2
from vision_decode.models.finders.owlvit.network import SUBFOLDER as OWLVIT
from vision_decode.models.finders.region_head.file import FILE_NAME, PACKAGED, load_head, save_head
from vision_decode.models.segmenters.sam2.model import SUBFOLDER as SAM2

_VOCABULARY = 49_280
_TOWER = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
_DECODER = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9}


def write_full_size_smolvlm(folder):
    torch.manual_seed(0)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=_tokenizer(), chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    text = {**_DECODER, "model_type": "llama", "num_key_value_heads": 3, "head_dim": 64, "vocab_size": _VOCABULARY}
    config = Idefics3Config(
        vision_config={**_TOWER, "image_size": 512, "patch_size": 16},
        text_config={**text, "max_position_embeddings": 8192, "pad_token_id": 0},
        scale_factor=4,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
        tie_word_embeddings=False,
    )
    Idefics3ForConditionalGeneration(config).bfloat16().save_pretrained(folder)

    dinov2 = Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14))
    dinov2.save_pretrained(folder / DINOV2)

    text = write_letter_tokenizer(folder / OWLVIT)
    owlvit = OwlViTForObjectDetection(OwlViTConfig(text_config=text))
    for parameter in (*owlvit.box_head.parameters(), *owlvit.class_head.parameters()):
        torch.nn.init.normal_(parameter, std=0.02)
    owlvit.save_pretrained(folder / OWLVIT)

    write_tiny_sam2(folder / SAM2)

    identities = {
        "dinov2_model": fingerprint(dinov2.embeddings.patch_embeddings.projection.weight.detach()),
        "owlvit_model": fingerprint(owlvit.class_head.dense0.weight.detach()),
    }
    save_head(dataclasses.replace(load_head(PACKAGED), **identities), folder / FILE_NAME)
    return folder


def _tokenizer():
    """The small one, filled with made-up words so that masks cost what they really do."""
    document = json.loads(small_tokenizer().to_str())
    words = document["model"]["vocab"]
    words |= {f"Ġw{index}": index for index in range(len(words), _VOCABULARY)}
    return Tokenizer.from_str(json.dumps(document))
