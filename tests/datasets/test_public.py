"""Test the presets on small made-up files in their publishers' formats, served on loopback."""

import gzip
import hashlib
import io
import sys
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import PRESETS, load_settings
from fedgen_app.datasets.files.locate import find_sources
from fedgen_app.datasets.public import images, water
from fedgen_app.datasets.public.catalogue import CATALOGUE
from fedgen_app.datasets.public.layouts import CHANNELS
from fedgen_app.engines.processes import free_port
from fedgen_app.engines.superlink import isolated_environment

MOODS = ["a dull and tired film", "a warm and witty film"]
AIR = "PM2.5 PM10 SO2 NO2 CO O3 TEMP PRES DEWP RAIN WSPM".split()  # noqa: SIM905
STATIONS = ["Dingling", "Nongzhanguan", "Wanshouxigong", *(f"Station{n}" for n in range(9))]


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tarred(folder, files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1) as archive:
        for name, content in {folder: b"", **{f"{folder}/{n}": files[n] for n in files}}.items():
            member = tarfile.TarInfo(name)
            member.size, member.type = len(content), tarfile.REGTYPE if content else tarfile.DIRTYPE
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def cifar(count, *labels):
    """Return records in which red is the pixel's row, green its column, and blue the last label."""
    planes = [*np.indices((32, 32)), np.full((32, 32), labels[-1])]
    return (bytes(labels) + np.array(planes, dtype=np.uint8).tobytes()) * count


def faces(count=400):
    def face(shade):
        Image.new("RGB", (8, 8), (shade, 0, 0)).save(content := io.BytesIO(), "jpeg")
        return {"bytes": content.getvalue(), "path": None}

    rows, pictures = np.arange(count), [face(20 * shade) for shade in range(10)]
    columns = {"image": pictures * (count // 10), "age": 3, "gender": rows % 2, "race": rows % 7}
    return pd.DataFrame(columns).to_parquet()


def lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def readings(minutes=2000):
    """Return a CSV in which each sensor is the minute, and every 100 end in an event of ten."""
    frame = pd.DataFrame(dict.fromkeys(water.SENSORS, np.arange(minutes, dtype=float)))
    frame.loc[5, "Cl"] = np.nan
    frame["EVENT"] = np.where(np.arange(minutes) % 100 >= 90, "TRUE", "FALSE")
    return frame.to_csv(na_rep="NA")


def log(cases=40):
    def trace(n):
        events = "".join(
            f'<event><string key="concept:name" value="step{(n + step) % 3}"/>'
            f'<date key="time:timestamp" value="2012-01-{step + 1:02}T00:00:00+01:00"/></event>'
            for step in range(24)
        )
        return (
            f'<trace><string key="concept:name" value="{n}"/>'
            f'<string key="parts" value="{"ab"[n % 2]}"/>'
            f'<float key="SUMleges" value="{n % 2 * 900}"/>{events}</trace>'
        )

    return f'<?xml version="1.0"?><log>{"".join(map(trace, range(cases)))}</log>\n'


def published():
    generator, labels = np.random.default_rng(0), np.arange(60) % 2
    reviews = "sentence\tlabel\n" + lines([[f'"{MOODS[n]} ', n] for n in labels], "\t")
    news = lines([[f'"{n + 1}"', '"Film, ""new"""', f'"{MOODS[n]}"'] for n in labels], ",")
    har = {"__MACOSX/y_train.txt": "junk"}
    for split, first in {"train": 1, "test": 7}.items():
        subjects = first + np.arange(60)[:, None] // 30
        har[f"UCI HAR Dataset/{split}/subject_{split}.txt"] = lines(subjects)
        har[f"UCI HAR Dataset/{split}/y_{split}.txt"] = lines(labels[:, None] + 1)
        for name in CHANNELS:
            signal = lines(generator.normal(size=(60, 128)).round(3) + labels[:, None], "  ")
            har[f"UCI HAR Dataset/{split}/Inertial Signals/{name}_{split}.txt"] = signal
    hours = pd.date_range("2013-03-01", periods=1200, freq="h")
    air = pd.DataFrame({part: getattr(hours, part) for part in ("year", "month", "day", "hour")})
    air = air.assign(wd="N", **{name: generator.integers(1, 150, 1200) for name in AIR})
    stations = {
        f"PRSA/PRSA_Data_{name}_20130301-20170228.csv": air.assign(station=name).to_csv(index=False)
        for name in STATIONS
    }
    heart = {
        each.name: lines(np.column_stack([generator.integers(1, 4, (60, 13)), labels]), ",")
        for each in CATALOGUE["heart_disease"].downloads
    }
    batches = {f"data_batch_{n}.bin": cifar(50, n) for n in (3, 1, 5, 2, 4)}
    batches["test_batch.bin"] = cifar(2, 9)
    hundred = {"train.bin": cifar(125, 4, 30) + cifar(125, 19, 99), "test.bin": cifar(2, 4, 30)}
    return {
        "cifar-10-binary.tar.gz": tarred("cifar-10-batches-bin", batches),
        "cifar-100-binary.tar.gz": tarred("cifar-100-binary", hundred),
        "train.parquet": faces(),
        "validation.parquet": faces(10),
        "SST-2.zip": zipped({"SST-2/train.tsv": reviews, "SST-2/dev.tsv": reviews}),
        "train.csv": news,
        "test.csv": news,
        "har.zip": zipped({"UCI HAR Dataset.zip": zipped(har)}),
        "1_gecco2018_water_quality.csv": readings(),
        "air.zip": zipped({"data.csv": "other", "PRSA2017.zip": zipped(stations)}),
        **{each.name: log() for each in CATALOGUE["bpic2015"].downloads},
        **heart,
    }


FILES = {name: e if isinstance(e, bytes) else e.encode() for name, e in published().items()}


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Serve the made-up files, and point every URL in the catalogue at them."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requested.append(name := self.path[1:])
            self.send_response(200 if name in server.files else 404)
            self.send_header("Content-Length", len(server.files.get(name, b"")))
            self.end_headers()
            self.wfile.write(server.files.get(name, b""))

        def log_message(self, *_):
            pass

    def move_to(port):
        for name, data in CATALOGUE.items():
            downloads = [
                replace(
                    each,
                    url=f"http://127.0.0.1:{port}/{each.name}",
                    md5=each.md5 and hashlib.md5(FILES[each.name]).hexdigest(),
                    sha256=each.sha256 and hashlib.sha256(FILES[each.name]).hexdigest(),
                )
                for each in data.downloads
            ]
            monkeypatch.setitem(CATALOGUE, name, replace(data, downloads=downloads))

    monkeypatch.setenv("FEDGEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("FEDGEN_DATA", raising=False)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requested, server.move_to = dict(FILES), [], move_to
        move_to(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def backbone(monkeypatch):
    """Replace the backbone with the mean of each colour, and record the batches' shapes."""
    shapes = []

    def embed(pixels):
        shapes.append(pixels.shape)
        return pixels.mean(axis=(1, 2))

    monkeypatch.setattr(images, "_load_backbone", lambda: embed)
    return shapes


def table_at(address):
    return pd.read_parquet(find_sources([address], "train")[0])


@pytest.mark.usefixtures("backbone")
@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"watch"}))
def test_a_preset_downloads_once_runs_and_gives_credit(publisher, tmp_path, capsys, preset):
    small = {"rounds": 1, "training.steps": 2, "data.text": {"model": None, "buckets": 16}}
    if load_settings(preset).data.partition.clients:
        small["data.partition.clients"] = 2
    if is_personal := preset in ("cifar10", "cifar100", "fairface"):
        small["personal.rounds"] = 1
    summary = fedgen_app.run(preset, small, out=tmp_path / "out").summary
    assert ("personal" in summary) == is_personal
    assert not {"race", "site", "coarse_label"} & set(summary["gates"])
    assert summary["test_rows"] >= 40
    assert len(publisher.requested) == len(set(publisher.requested)) > 0
    printed = capsys.readouterr()
    assert "Licence: " in printed.out
    assert publisher.requested[0] in printed.err
    # The cache is laid out as FEDGEN_DATA is, and the stored config names neither.
    assert "cache" not in (tmp_path / "out" / "config.yaml").read_text().replace(str(tmp_path), "")


@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"watch"}))
def test_a_preset_states_its_licence(preset):
    assert "# Licence: " in PRESETS[preset].read_text()


def test_texts_and_signals_arrive_whole(publisher):
    def first(address):
        return table_at(address).iloc[1].to_dict()

    review = first("public://sst2/validation.parquet")
    assert review == {"idx": 1, "sentence": f'"{MOODS[1]} ', "label": 1}
    assert first("public://ag_news/test.parquet") == {"text": f'Film, "new" {MOODS[1]}', "label": 1}
    window = first("public://uci_har/test.parquet")
    assert (window["subject"], window["label"], len(window["total_acc_z"])) == (7, 2, 128)


def test_cifar_arrives_whole_and_in_order(publisher):
    ten, hundred = table_at("public://cifar10/train.*"), table_at("public://cifar100/train.*")
    assert ten["label"].tolist() == np.repeat(range(1, 6), 50).tolist()
    assert table_at("public://cifar10/test.*")["label"].tolist() == [9, 9]
    last = hundred.iloc[-1]
    assert (last["coarse_label"], last["fine_label"]) == (19, 99)
    assert np.asarray(Image.open(io.BytesIO(last["img"]["bytes"])))[5, 7].tolist() == [5, 7, 99]


def test_the_images_used_for_tuning_are_left_out(publisher, backbone, monkeypatch):
    monkeypatch.setattr(images, "ROWS", 150)
    assert table_at("public://cifar10-cut/*").equals(table_at("public://cifar10/train.*")[:150])
    for _ in range(2):
        vectors = table_at("public://cifar100-vectors/*")
    assert backbone == [(128, 64, 64, 3), (22, 64, 64, 3)]
    assert list(vectors) == ["x0", "x1", "x2", "fine_label"]
    assert vectors["fine_label"].tolist() == [30] * 125 + [99] * 25
    blue = (vectors["fine_label"].to_numpy() / 255 - 0.406) / 0.225
    assert vectors["x2"].to_numpy() == pytest.approx(blue, abs=1e-3)


def test_faces_are_partitioned_by_race_and_not_by_gender(publisher, backbone):
    frame = table_at("public://fairface-vectors/*")

    def commonest(column):
        return pd.crosstab(frame["site"], frame[column]).max(axis=1).sum() / len(frame)

    assert frame["site"].nunique() == 20
    assert commonest("race") > 0.45  # about 0.25 with an IID partition
    assert commonest("gender") < 0.65


def test_what_the_image_tasks_lack_is_named(publisher, tmp_path, monkeypatch):
    (folder := tmp_path / "data" / "fairface").mkdir(parents=True)
    monkeypatch.setenv("FEDGEN_DATA", str(folder.parent))
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(FedGenError, match=r"train\.parquet must hold the columns image, gender"):
        table_at("public://fairface-vectors/*")
    (folder / "train.parquet").write_bytes(faces(10))
    with pytest.raises(FedGenError, match="needs the 'pretrained' extra"):
        table_at("public://fairface-vectors/*")


def test_water_is_balanced_and_no_reading_is_in_two_periods(publisher):
    used = []
    for period in water.PERIODS:
        frame = table_at(f"public://water/{period}.parquet")
        minutes = np.stack(frame["pH"])
        assert frame["EVENT"].mean() == 0.5
        assert (frame["EVENT"] == (minutes[:, -1] % 100 >= 90)).all()
        assert (np.diff(minutes) == 1).all()
        used += [minutes.min(), minutes.max()]
    assert (np.diff(used) > 0).all()


def test_fedgen_data_is_read_in_place_of_a_download(publisher, tmp_path, monkeypatch):
    (folder := tmp_path / "data" / "gecco2018_water").mkdir(parents=True)
    monkeypatch.setenv("FEDGEN_DATA", str(folder.parent))
    sizes = []
    for minutes in (2000, 4000):
        (folder / water.READINGS).write_bytes(gzip.compress(readings(minutes).encode()))
        sizes.append(len(pd.read_parquet(find_sources(["public://water/late.*"], "test")[0])))
    assert sizes == [100, 200]
    with pytest.raises(FedGenError, match=r"there is no folder .*sst2.*unset FEDGEN_DATA"):
        find_sources(["public://sst2/train.parquet"], "train")
    assert publisher.requested == []


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("heart_disease", "processed.va.data", None, "answers 404"),
        ("heart_disease", "processed.va.data", b"1,2", "fails its checksum"),
        ("sst2", "SST-2.zip", b"<html>Sign in</html>", "not as it was published"),
        ("beijing_air", "air.zip", zipped({}), "0 stations"),
        ("bpic2015", "BPIC15_5.xes", FILES["BPIC15_5.xes"][:999], "not a whole XES log"),
        ("fairface", "validation.parquet", faces(20), "fails its checksum"),
    ],
    ids=["absent", "damaged", "a page", "empty", "cut short", "another file"],
)
def test_a_bad_download_is_named_and_not_kept(publisher, name, file, content, message):
    del publisher.files[file]
    publisher.files |= {file: content} if content else {}
    with pytest.raises(FedGenError, match=f"{message}.*FEDGEN_DATA"):
        find_sources([f"public://{name}/*"], "train")
    publisher.files = FILES
    assert find_sources([f"public://{name}/*"], "train")


def test_without_a_network_the_message_says_what_to_do(publisher, tmp_path):
    publisher.move_to(free_port())
    with pytest.raises(FedGenError, match=r"Connect to the internet.*FEDGEN_DATA.*heart_disease/"):
        fedgen_app.run("heart", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_flowers_processes_find_a_relative_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDGEN_DATA", "data")
    assert isolated_environment(tmp_path)["FEDGEN_DATA"] == str(tmp_path / "data")


def test_an_unknown_data_set_gets_the_nearest_name(publisher):
    with pytest.raises(FedGenError, match="Did you mean 'sst2'"):
        find_sources(["public://sst/train.parquet"], "train")
