"""DINOv2 under `model.quantize`. The network is tiny and untrained, in a folder as Transformers saves it."""

import json
import os
import shutil
import threading

import numpy as np
import pytest
import torch
import transformers

from harness.audit import differences
from lookback.core.errors import LookbackError
from lookback.learner.learner import Learner
from lookback.learner.model.encoders.quantized import EightBit, load_backbone
from lookback.learner.model.encoders.runtime import start_session
from lookback.learner.model.loading import open_model
from lookback.learner.model.model import Model
from lookback.learner.model.onnx_export import export_onnx
from tests.support import encoded, run_embedded, settings_of, write_idx

SIDE = 30
PIXELS = np.stack([np.random.default_rng(top).integers(top, size=(SIDE, SIDE, 3), dtype="u1") for top in (40, 99, 255)])
FILES = list(map(encoded, PIXELS))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=48, num_hidden_layers=2, num_attention_heads=3, image_size=42, patch_size=7
    )
    network, folder = transformers.Dinov2ForImageClassification(config), tmp_path_factory.mktemp("dinov2")
    with torch.no_grad():
        for weight in network.parameters():  # So that no gain is 1, and no bias is 0.
            weight += torch.randn_like(weight) * 0.15
    network.save_pretrained(folder)
    scaling = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(scaling))
    return {"preset": "photos", "model.backbone": str(folder), "model.side": SIDE, "device": "cpu", "threads": 1}


def features(model, files):
    encoder = model.encoder
    return encoder.tensor(encoder.encode([decode() for _, decode in encoder.decode_each(files)]))


def test_8_and_16_bits_are_close_to_32_and_only_those_two_may_be_mixed(photos):
    eight, whole = (Model(settings_of(**photos, model__quantize=one)) for one in (True, False))
    half = load_backbone(eight.settings, torch.device("cuda"))  # It is only loaded for that device, and runs here.
    exact = features(whole, FILES)
    for found in (features(eight, FILES), half(torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255)):
        assert 0 < (found - exact).square().mean() < exact.var(dim=0).mean() / 100
    assert half.fingerprint() == eight.encoder.fingerprint
    assert eight.encoder.recipe != whole.encoder.recipe
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_features_depend_on_neither_the_batch_nor_the_threads_nor_the_folder(photos, tmp_path):
    moved = str(shutil.copytree(photos["model.backbone"], tmp_path / "copy"))
    together = features(first := Model(settings_of(**photos | {"threads": 3})), FILES)
    other = Model(settings_of(**photos | {"model.backbone": moved}))
    assert torch.equal(together, torch.cat([features(other, [file]) for file in FILES]))
    assert first.encoder.recipe == other.encoder.recipe


def test_a_run_resumes_to_the_same_rows_and_exports_the_same_model(photos, tmp_path, monkeypatch):
    write_idx(tmp_path / "data", train=96, test=12)
    given = photos | {"data": tmp_path / "data", "batch": 8, "delay": "uniform:low=0,high=4", "model.classifier": "lda"}
    undisturbed, stop, learn = run_embedded(tmp_path / "a", **given), threading.Event(), Learner.learn
    monkeypatch.setattr(Learner, "learn", lambda self, tick: (tick.index == 5 and stop.set(), learn(self, tick))[1])
    run_embedded(tmp_path / "b", stop, **given)
    (tmp_path / "b/features.sqlite").unlink()
    assert differences(undisturbed, run_embedded(tmp_path / "b", **given)) == []

    model, settings = open_model(undisturbed, "cpu")
    assert isinstance(model.encoder.frozen, EightBit)
    assert export_onnx(model, settings, tmp_path / "m.onnx") < 1e-3
    (found,) = start_session((tmp_path / "m.onnx").read_bytes()).run(None, {"images": PIXELS})
    assert found == pytest.approx(model.scores(features(model, FILES)).exp().detach().numpy(), abs=1e-3)


def test_a_start_from_a_model_in_32_bits_keeps_them(photos, tmp_path, monkeypatch):
    write_idx(tmp_path / "data", train=16)
    given = photos | {"data": tmp_path / "data", "delay": "none", "model.classifier": "lda"}
    first = run_embedded(tmp_path / "a", **given, model__quantize=False)
    assert not open_model(run_embedded(tmp_path / "b", **given, model__start=first), "cpu")[0].settings.quantize
    with pytest.raises(LookbackError, match=r"--set model\.quantize=false"):
        run_embedded(tmp_path / "c", **given, model__start=first, model__quantize=True)
