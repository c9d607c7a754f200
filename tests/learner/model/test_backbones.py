"""Loading pretrained backbones. They are tiny and untrained, in folders as Transformers saves them."""

import json

import pytest
import torch
import transformers

from lookback.core.errors import LookbackError
from lookback.learner.model.encoders.pretrained_backbones import load_pretrained

LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION = LAYERS | {"image_size": 32, "patch_size": 8}
MEAN, STD = [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]
PIXELS = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
NORMALIZED = (PIXELS - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


def save(network, folder):
    network.eval().save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return str(folder)


def features_of(output):
    return torch.cat([output.last_hidden_state[:, 0], output.last_hidden_state[:, 1:].mean(1)], dim=1)


def test_a_clip_with_only_a_processor_config_loads(tmp_path, caplog):
    clip = transformers.CLIPModel(transformers.CLIPConfig(text_config=LAYERS, vision_config=VISION)).eval()
    clip.save_pretrained(tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps({"<|startoftext|>": 0, "<|endoftext|>": 1}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    images = transformers.CLIPImageProcessor(image_mean=MEAN, image_std=STD)
    processor = transformers.CLIPProcessor(images, transformers.CLIPTokenizer.from_pretrained(tmp_path))
    processor.save_pretrained(tmp_path, legacy_serialization=False)  # Transformers 5 knows no other way.
    assert not (tmp_path / "preprocessor_config.json").exists()

    torch.testing.assert_close(load_pretrained(str(tmp_path), 32)(PIXELS), features_of(clip.vision_model(NORMALIZED)))
    assert "lacks" not in caplog.text


def test_vit_mae_sees_every_patch_and_draws_nothing(tmp_path):
    mae = transformers.ViTMAEModel(transformers.ViTMAEConfig(**VISION, mask_ratio=0.75))
    backbone = load_pretrained(save(mae, tmp_path), 32)
    state = torch.get_rng_state()
    found = backbone(PIXELS)
    assert torch.equal(found, backbone(PIXELS))
    assert torch.equal(state, torch.get_rng_state())
    mae.config.mask_ratio = 0.0
    torch.testing.assert_close(found, features_of(mae(NORMALIZED)))


@pytest.mark.parametrize(
    "disturb",
    [lambda pixels: torch.dropout(pixels, 0.1, True), lambda pixels: pixels[..., torch.randperm(32)]],
    ids=["dropout", "shuffle"],
)
def test_a_backbone_that_does_not_repeat_itself_is_refused(tmp_path, monkeypatch, disturb):
    folder = save(transformers.ViTModel(transformers.ViTConfig(**VISION)), tmp_path)
    forward, states = transformers.ViTModel.forward, []

    def disturbed(self, pixels):
        states.append(torch.get_rng_state())
        return forward(self, disturb(pixels))

    monkeypatch.setattr(transformers.ViTModel, "forward", disturbed)
    with pytest.raises(LookbackError, match=r"two different sets of features.*choose another backbone"):
        load_pretrained(folder, 32)
    assert torch.equal(torch.get_rng_state(), states[0])


def test_missing_weights_are_warned_of_unless_they_are_the_poolers(tmp_path, caplog):
    config = transformers.ViTConfig(**VISION)
    load_pretrained(save(transformers.ViTModel(config, add_pooling_layer=False), tmp_path), 32)
    assert "lacks" not in caplog.text
    config.num_hidden_layers = 2
    config.save_pretrained(tmp_path)
    load_pretrained(str(tmp_path), 32)
    assert "lacks 16 of its weights" in caplog.text
