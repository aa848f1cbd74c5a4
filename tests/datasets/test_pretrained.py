"""Pretrained encoders are tested as tiny random networks, in folders and in the hub's cache."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.data import ReadSettings
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.encoders import pretrained
from fedgen_app.datasets.encoders.pretrained import Encoder, embed_images, embed_texts
from fedgen_app.datasets.encoders.revisions import current_revision
from fedgen_app.datasets.files.columnar import read_table
from fedgen_app.datasets.files.sheet import ReadRequest

transformers = pytest.importorskip("transformers")

SETTING = "data.text.model"
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "pump", "was", "fine", "##s", "泵"]
LIMIT = 10
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
VISION = SIZES | {"image_size": 16, "patch_size": 8}
SWIN = {"image_size": 16, "embed_dim": 8, "depths": [1], "num_heads": [1], "window_size": 2}
RESNET = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
TOWERS = {"vision_config": VISION, "text_config": SIZES | {"vocab_size": 8}}
PIXELS = np.random.default_rng(0).integers(0, 255, (3, 16, 16, 3), dtype=np.uint8)


def save_bert(folder, seed=0, dtype=torch.float32):
    torch.manual_seed(seed)
    config = transformers.BertConfig(
        vocab_size=len(VOCABULARY), max_position_embeddings=LIMIT, **SIZES
    )
    transformers.BertModel(config).bfloat16().to(dtype).save_pretrained(folder)
    indices = {word: index for index, word in enumerate(VOCABULARY)}
    transformers.BertTokenizer(indices).save_pretrained(folder)
    return str(folder)


def save_backbone(folder, kind, sizes, seed=0, dtype=torch.float32):
    torch.manual_seed(seed)
    config = getattr(transformers, f"{kind}Config")(**sizes)
    network = getattr(transformers, f"{kind}Model")(config).bfloat16().to(dtype).eval()
    network.save_pretrained(folder)
    steps = {"image_processor_type": "ViTImageProcessor", "do_resize": False, "do_normalize": False}
    (folder / "preprocessor_config.json").write_text(json.dumps(steps))
    return network


def sentence_model(folder, **options):
    from sentence_transformers import SentenceTransformer  # too slow to import while collecting

    return SentenceTransformer(folder, device="cpu", **options)


def pinned(model, device="cpu"):
    return Encoder(str(model), current_revision(str(model), None, SETTING), device)


def of_texts(encoder, *texts):
    return embed_texts(np.array(texts, dtype=object), encoder)


def of_images(encoder):
    streams = [io.BytesIO() for _ in PIXELS]
    for pixels, stream in zip(PIXELS, streams, strict=True):
        Image.fromarray(pixels).save(stream, "png")
    table = pa.table({"x": [stream.getvalue() for stream in streams]})
    return embed_images(
        Column(read_table("t", table, ReadRequest(ReadSettings())), "x", ReadSettings()), encoder
    )


def test_a_long_text_is_read_to_its_end_and_a_short_one_as_before(tmp_path):
    folder = save_bert(tmp_path)
    first, second = "pump was fine was fine .", "pumps was fine pumps pump"
    texts = [first, second, "pump " * (LIMIT - 2), f"{first} {second}", ""]
    plain = sentence_model(folder).encode(texts)
    vectors = of_texts(pinned(folder), *texts)
    np.testing.assert_array_equal(vectors[:3], plain[:3])
    mean, norms = 6 * plain[0] + 7 * plain[1], np.linalg.norm(plain, axis=1)
    expected = mean / np.linalg.norm(mean) * (6 * norms[0] + 7 * norms[1]) / 13
    np.testing.assert_allclose(vectors[3], expected, atol=1e-5)
    assert np.isnan(vectors[4]).all()
    np.testing.assert_array_equal(of_texts(Encoder(folder, device="cpu"), *texts)[:4], plain[:4])


@pytest.mark.parametrize("prompt", ["", "fine fine fine "])
@pytest.mark.parametrize("words", [["pumps ", "fines "], ["泵", "坏"]], ids=["spaced", "unspaced"])
def test_every_word_of_a_long_text_counts(tmp_path, words, prompt):
    sentence_model(
        save_bert(tmp_path / "bert"), prompts={"usual": prompt}, default_prompt_name="usual"
    ).save(str(tmp_path / "model"), create_model_card=False)
    texts = ["".join(words[index == odd] for index in range(16)) for odd in range(17)]
    *changed, unchanged = of_texts(pinned(tmp_path / "model"), *texts)
    assert np.abs(changed - unchanged).max(axis=1).min() > 1e-3


def first_token(network, pixels):
    return network(pixels).last_hidden_state[:, 0]


def own_pooling(network, pixels):
    return network(pixels).pooler_output.flatten(1)


BACKBONES = {
    "ViT": (VISION, first_token),
    "Dinov2": (VISION, first_token),
    "ResNet": (RESNET, own_pooling),
    "Swin": (SWIN, own_pooling),
    "IJepa": (VISION, lambda network, pixels: network(pixels).last_hidden_state.mean(dim=1)),
    "CLIPVision": (VISION, own_pooling),
    "SiglipVision": (VISION, own_pooling),
    "CLIP": (
        TOWERS,
        lambda net, pixels: net.visual_projection(own_pooling(net.vision_model, pixels)),
    ),
    "Siglip": (TOWERS, lambda network, pixels: own_pooling(network.vision_model, pixels)),
}


def assert_pooled(vectors, network, pooling):
    with torch.no_grad():
        expected = pooling(network, torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255)
    np.testing.assert_allclose(vectors, expected, atol=1e-5)


@pytest.mark.parametrize("kind", BACKBONES)
def test_each_architecture_is_pooled_in_its_own_way(tmp_path, kind):
    sizes, pooling = BACKBONES[kind]
    network = save_backbone(tmp_path, kind, sizes)
    assert_pooled(of_images(pinned(tmp_path)), network, pooling)


def test_a_model_without_a_revision_keeps_the_pooling_it_was_trained_on(tmp_path):
    network = save_backbone(tmp_path, "Swin", SWIN)
    of_images(pinned(tmp_path))  # its entry in the cache must not answer for the other
    assert_pooled(of_images(Encoder(str(tmp_path), device="cpu")), network, first_token)


def test_bfloat16_checkpoints_compute_in_single_precision(tmp_path):
    vectors = []
    for dtype in (torch.float32, torch.bfloat16):
        text, image = tmp_path / f"text-{dtype}", tmp_path / f"image-{dtype}"
        save_bert(text, dtype=dtype)
        save_backbone(image, "ResNet", RESNET, dtype=dtype)
        vectors.append([of_texts(pinned(text), "pump was fine"), of_images(pinned(image))])
    np.testing.assert_equal(*vectors)


def test_a_network_that_cannot_embed_the_images_is_refused(tmp_path):
    save_backbone(tmp_path, "ViT", VISION | {"image_size": 32})
    with pytest.raises(FedGenError, match=r"data\.image\.model: .* cannot embed the images"):
        of_images(pinned(tmp_path))


@pytest.mark.parametrize(("device", "expected"), [("auto", "cuda"), ("cpu", "cpu")])
def test_the_device_is_passed_on(tmp_path, monkeypatch, device, expected):
    save_bert(tmp_path / "text")
    save_backbone(tmp_path / "image", "ViT", VISION)
    moves = {}
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.nn.Module, "to", lambda self, to: moves.update({type(self).__name__: to}) or self
    )
    pretrained._sentence_model(pinned(tmp_path / "text", device))
    of_images(pinned(tmp_path / "image", device))
    assert moves["SentenceTransformer"] == moves["ViTModel"] == expected


def test_an_absent_device_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(FedGenError, match=r"device is 'cuda'.*'auto' or 'cpu'"):
        of_texts(pinned(save_bert(tmp_path), "cuda"), "pump")


def test_a_folders_revision_is_the_same_in_every_location_and_release(tmp_path):
    for name in ("a/config.json", "a/pooling/config.json"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("{}")
    copy = shutil.copytree(tmp_path / "a", tmp_path / ".elsewhere" / "b")
    (copy / ".cache").mkdir()
    (copy / ".cache" / "downloaded").write_text("today")
    expected = "files-5684c2fd1762befe938ae1c956b3ddf7"
    assert pinned(tmp_path / "a").revision == pinned(copy).revision == expected
    with pytest.raises(FedGenError, match="not 'files-0'"):
        current_revision(str(copy), "files-0", SETTING)


def test_a_folder_that_changed_is_refused_unless_no_revision_was_saved(tmp_path):
    folder = save_bert(tmp_path)
    saved, before = pinned(folder), of_texts(Encoder(folder), "pump")
    of_texts(saved, "pump")
    save_bert(tmp_path, seed=1)
    with pytest.raises(FedGenError, match=r"has changed since training.*train it again"):
        of_texts(saved, "pump")
    assert not np.allclose(of_texts(Encoder(folder), "pump"), before)


@pytest.mark.parametrize(
    ("name", "save", "embed"),
    [
        ("tiny", save_bert, lambda encoder: of_texts(encoder, "pump")),
        ("me/tiny", lambda folder, seed: save_backbone(folder, "ViT", VISION, seed), of_images),
    ],
    ids=["text", "image"],
)
def test_a_commit_on_the_hub_stays_pinned_offline(tmp_path, monkeypatch, name, save, embed):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    stored = tmp_path / f"models--{'me' if '/' in name else 'sentence-transformers'}--tiny"
    commits = {"v1": "1" * 40, "main": "2" * 40}
    (stored / "refs").mkdir(parents=True)
    for seed, (ref, commit) in enumerate(commits.items()):
        (stored / "refs" / ref).write_text(commit)
        save(stored / "snapshots" / commit, seed)
    found = [current_revision(name, wanted, SETTING) for wanted in (None, "v1", "1" * 40)]
    assert found == [commits["main"], commits["v1"], commits["v1"]]
    for revision in (*commits.values(), None):
        folder = stored / "snapshots" / (revision or commits["main"])
        np.testing.assert_array_equal(embed(Encoder(name, revision, "cpu")), embed(pinned(folder)))
    with pytest.raises(FedGenError, match=r"data\.text\.model: cannot load .* at revision v9"):
        current_revision(name, "v9", SETTING)
