"""A SmolVLM folder with random weights, small enough to load in a test or a subprocess."""

import json

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    Dinov2Config,
    Dinov2Model,
    Idefics3Config,
    Idefics3ForConditionalGeneration,
    OwlViTConfig,
    OwlViTForObjectDetection,
    PreTrainedTokenizerFast,
)

from tests.fakes.hash_model import picture
from tests.fakes.tiny_sam2 import write_tiny_sam2
from tests.fakes.tokenizer import small_tokenizer
from vision_decode.device.precision import Placement
from vision_decode.models.answerers.smolvlm.backbone import Backbone
from vision_decode.models.dinov2 import SUBFOLDER, Dinov2
from vision_decode.models.finders.owlvit import network as owlvit
from vision_decode.models.finders.region_head.file import FILE_NAME, TrainedHead, save_head
from vision_decode.models.finders.region_head.format_3 import network as format_3
from vision_decode.models.finders.region_head.format_3.fusion import FusedHead
from vision_decode.models.finders.region_head.names import worded_queries
from vision_decode.models.finders.region_head.network import HeadShape, RegionHead
from vision_decode.models.finders.region_head.pooling import pooled
from vision_decode.models.segmenters.sam2 import model as sam2

FLOAT32 = Placement(torch.device("cpu"), torch.float32)
TEMPLATE = (
    "<|im_start|>User:{% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %}"
    "<end_of_utterance>{{ '\\n' }}Assistant:"
)


def write_tiny_smolvlm(folder):
    torch.manual_seed(0)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=small_tokenizer(), chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    shared = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "initializer_range": 0.3}
    config = Idefics3Config(
        vision_config={**shared, "num_attention_heads": 2, "image_size": 64, "patch_size": 8},
        text_config={
            **shared,
            "model_type": "llama",
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "vocab_size": len(tokenizer),
            "max_position_embeddings": 1024,
            "pad_token_id": 0,
        },
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
        tie_word_embeddings=False,
    )
    Idefics3ForConditionalGeneration(config).save_pretrained(folder)

    dinov2_config = Dinov2Config(**shared, num_attention_heads=2, image_size=60, patch_size=6, layerscale_value=0.3)
    Dinov2Model(dinov2_config).save_pretrained(folder / SUBFOLDER)

    write_tiny_owlvit(folder / owlvit.SUBFOLDER, {**shared, "num_attention_heads": 2})
    network, head = owlvit.OwlVit(folder, FLOAT32), RegionHead(HeadShape(("cat", "dog"), 32, 32, 32))
    head.queries.copy_(worded_queries(network, head.shape.names))
    dinov2, tile = Dinov2(folder, 8, 8, FLOAT32), torch.from_numpy(np.array(picture(0, (96, 96))))
    head.read_states.standardise((seen := network.look(tile)).states)
    head.read_cells.standardise(pooled(seen.boxes, dinov2(tile)[-1]))
    for weight in (head.name_vectors, head.box.weight, head.first.out.weight, head.second.out.weight):
        torch.nn.init.normal_(weight, std=0.02)  # so that every part has a say
    save_head(TrainedHead(head, 0.3, dinov2.identity, network.identity), folder / FILE_NAME)
    write_tiny_sam2(folder / sam2.SUBFOLDER)
    return folder


def write_head_of_format_3(folder, file):
    """For the tiny model in `folder`."""
    torch.manual_seed(0)
    sizes = {"attention_maps": 24, "grid": 8, "token_grid": 4, "width": 16, "contour_width": 32}
    head = FusedHead(format_3.HeadShape(("bolt", "cat"), 32, 32, **sizes), 32, Backbone(folder, FLOAT32).identity)
    for layer in (head.fine_box, head.coarse_box):
        layer.bias.data = torch.tensor([-0.3] * 4 + [0.0, 0.0, -3.0])
    head.corrections.normal_(std=0.05)
    metadata = safe_open(folder / FILE_NAME, "pt").metadata() | {"version": "3", "base_model": head.base_model}
    save_file(head.state_dict(), file, metadata | {"shape": json.dumps(vars(head.shape))})
    return file


def write_tiny_owlvit(folder, sizes):
    text, vision = {**sizes, **write_letter_tokenizer(folder)}, {**sizes, "image_size": 96, "patch_size": 16}
    model = OwlViTForObjectDetection(OwlViTConfig(text_config=text, vision_config=vision, projection_dim=32))
    for layer in (*model.box_head.children(), *model.class_head.children()):
        for parameter in layer.parameters():
            torch.nn.init.normal_(parameter, std=0.12)
    torch.nn.init.constant_(model.class_head.logit_shift.bias, -3.0)
    model.save_pretrained(folder)


def write_letter_tokenizer(folder):
    """A CLIP tokenizer with no merges. Returns what a text tower's config must say of it."""
    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(letter + "</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    folder.mkdir()
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "CLIPTokenizer"}')
    return {"vocab_size": len(tokens), "bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
