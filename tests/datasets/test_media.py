"""Text and images go from files to predictions."""

import io
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.cells.images import _deep_levels
from fedgen_app.datasets.encoders import pretrained
from fedgen_app.datasets.features.media import Words
from tests.tables import Read, answered, questions_about, write_sites

WORDS = ["pump", "valve", "seal", "hose", "belt", "fan", "was", "the", "very", "today"]
QUICK = {"strategy": "fedavg", "rounds": 6, "training": {"steps": 10}}


def reports(rows, seed):
    generator = np.random.default_rng(seed)
    outcomes = generator.choice(["broken", "fine"], rows)
    texts = [
        " ".join(generator.permutation([*generator.choice(WORDS, 4), each])) for each in outcomes
    ]
    return pd.DataFrame({"report": texts, "outcome": outcomes})


def picture(side, seed):
    pixels = np.random.default_rng(seed).integers(0, 80, (20, 24, 3), dtype=np.uint8)
    pixels[:, {"left": slice(0, 9), "right": slice(15, 24)}[side]] += 170
    return Image.fromarray(pixels)


@pytest.fixture
def folders(tmp_path):
    for number, site in enumerate(["a", "b", "new"]):
        for side in ("left", "right"):
            (tmp_path / site / side).mkdir(parents=True)
            for seed in range(12):
                image = picture(side, 100 * number + seed).convert(["RGB", "L", "RGBA"][seed % 3])
                image.save(tmp_path / site / side / f"{seed}.png")
    return {"train": str(tmp_path / "[ab]"), "test": str(tmp_path / "new"), "image": {"size": 12}}


def test_the_bag_of_words_is_the_same_in_every_release():
    words = Words(name="x", buckets=4096)
    bags = words.expand(words.prepare(["The pump, the PUMP.", "", "泵坏"], None), None)
    assert np.flatnonzero(bags[0]).tolist() == [493, 3558]
    assert np.square(bags).sum(axis=1) == pytest.approx([1, 0, 1])


def test_text_needs_no_download(tmp_path):
    data = write_sites(tmp_path / "sites", a=reports(80, 0), b=reports(80, 1))
    model = fedgen_app.run({"data": data} | QUICK, out=tmp_path / "out")
    new = pd.DataFrame({"report": ["An unheard-of gasket is BROKEN!", "all fine"]})
    assert model.predict(new)["prediction"].tolist() == ["broken", "fine"]


def test_image_folders_train_a_cnn(tmp_path, folders):
    model = fedgen_app.run({"data": folders} | QUICK, out=tmp_path / "out")
    assert (model.classes, model.summary["test_accuracy"]) == (["left", "right"], 1)
    answers = model.predict(tmp_path / "new" / "right")
    assert set(answers["prediction"]) == {"right"}
    frame = pd.DataFrame({"image": [picture("left", 999), picture("right", 999)]})
    assert model.predict(frame)["prediction"].tolist() == ["left", "right"]
    assert answers["image"][0].endswith("right/0.png")
    pytest.importorskip("onnxruntime")
    assert model.export().stat().st_size > 90_000


@pytest.mark.parametrize(
    ("kind", "suffix", "black", "white"),
    [(np.uint16, "png", 0, 1023), (np.uint16, "tif", 30_000, 34_000), (np.float32, "tif", -1, 1)],
)
def test_deep_images_keep_their_contrast_and_their_brightness(tmp_path, kind, suffix, black, white):
    ramp = np.linspace(0, 1, 64).reshape(8, 8)
    for label, brightness in (("bright", 1), ("dim", 0.5)):
        (tmp_path / label).mkdir()
        for number in range(12):
            levels = (black + (white - black) * brightness * ramp).astype(kind)
            Image.fromarray(levels).save(tmp_path / label / f"{number}.{suffix}")
    table = Read({"train": str(tmp_path), "image": {"size": 8}, "split": "random"}).table()
    bright, dim = (table.columns["image"][table.labels == each][0] for each in ("bright", "dim"))
    assert len(np.unique(bright)) == 64
    assert np.ptp(bright) > 200
    assert np.ptp(dim) == pytest.approx(np.ptp(bright) / 2, abs=1)


@pytest.mark.parametrize(("kind", "factor"), [(np.uint16, 16), (np.uint8, 1 / 16)])
def test_another_bit_depth_is_a_question_and_a_hot_pixel_is_none(tmp_path, kind, factor):
    def sites(folder, **odd):
        for site in "abc":
            for number in range(24):
                levels = np.random.default_rng([ord(site), number]).integers(30, 200, (12, 12)) * 16
                pixels = (levels * odd.get(site, 1)).astype(kind if site in odd else np.uint16)
                pixels[0, 0] = np.iinfo(pixels.dtype).max
                file = tmp_path / folder / site / "xy"[number % 2]
                file.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(file / f"{number}.png")
        return {"train": str(tmp_path / folder / "[ab]"), "test": str(tmp_path / folder / "c")}

    data = sites("odd", c=factor)
    found, clean = Read(answered(data, questions_about(data))), Read(sites("clean"))
    ours, expected = (each.table("c", "test").columns["image"] for each in (found, clean))
    np.testing.assert_array_equal(ours, expected)
    assert expected.std() > 30


def test_16_bit_colour_keeps_its_low_bytes():
    def chunk(content):
        return (len(content) - 4).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)

    levels = np.array([[[1, 300, 4095], [2, 0, 65_535]]])
    header = b"IHDR" + struct.pack(">IIBBBBB", 2, 1, 16, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(b"\0" + levels.astype(">u2").tobytes())
    content = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, pixels, b"IEND"]))
    np.testing.assert_array_equal(_deep_levels(content), levels)


def test_images_in_a_table_read_as_in_folders(tmp_path, folders):
    expected = Read(folders | {"train": str(tmp_path / "a"), "test": []})
    files = sorted((tmp_path / "a").rglob("*.png"))
    labels = [file.parent.name for file in files]
    embedded = [{"bytes": file.read_bytes(), "path": None} for file in files]
    pd.DataFrame({"img": embedded, "label": labels}).to_parquet(tmp_path / "t.parquet")
    paths = [file.relative_to(tmp_path) for file in files]
    pd.DataFrame({"img": paths, "label": labels}).to_csv(tmp_path / "t.csv", index=False)
    for name in ("t.parquet", "t.csv"):
        table = Read({"train": str(tmp_path / name), "image": {"size": 12}}).table()
        np.testing.assert_array_equal(table.columns["img"], expected.table().columns["image"])


def test_a_broken_image_or_an_unfit_model_is_refused(tmp_path, folders):
    with pytest.raises(FedGenError, match="mlp cannot read this data, which has images"):
        fedgen_app.run({"data": folders, "model": "mlp"}, out=tmp_path / "out")
    content = io.BytesIO()
    picture("left", 0).save(content, "png")
    (tmp_path / "b" / "left" / "cut.png").write_bytes(content.getvalue()[:200])
    with pytest.raises(FedGenError, match=r"cut\.png.*not an image"):
        Read(folders)


def test_a_sentence_model_embeds_each_file_once(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "broken", "fine", *WORDS]
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(vocabulary), **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "bert")
    indices = {word: index for index, word in enumerate(vocabulary)}
    transformers.BertTokenizer(indices).save_pretrained(tmp_path / "bert")
    data = write_sites(tmp_path / "sites", a=reports(150, 0), b=reports(150, 1))
    data["text"] = {"model": str(tmp_path / "bert")}
    model = fedgen_app.run({"data": data} | QUICK, out=tmp_path / "out")
    assert model.encode(reports(5, 2)).shape == (5, 32)
    assert model.evaluate(reports(50, 2))["accuracy"] > 0.9

    monkeypatch.setattr(pretrained, "_sentence_model", None)
    assert Read(data, seed=1).schema.features[0].kind == "vector"
    (tmp_path / "bert" / "config.json").write_text("{}")
    with pytest.raises(FedGenError, match="has changed since training"):
        model.predict(reports(5, 2))


def test_a_pretrained_backbone_feeds_the_mlp(tmp_path, folders):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[6], depths=[1], layer_type="basic"
    )
    transformers.ResNetModel(config).save_pretrained(tmp_path / "net")
    (tmp_path / "net" / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 16}}'
    )
    read = Read(folders | {"image": {"model": str(tmp_path / "net")}})
    assert read.schema.row_shape == (6,)
    assert len(np.unique(read.table("a").columns["image"], axis=0)) == len(read.table("a"))
    with pytest.raises(FedGenError, match=r"data\.image\.model: cannot load"):
        Read(folders | {"image": {"model": str(tmp_path / "a")}})
