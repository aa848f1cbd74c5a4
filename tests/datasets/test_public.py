"""The presets, on small made-up files in their publishers' formats, from a server on loopback."""

import gzip
import hashlib
import io
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

import fedgen_app
from fedgen_app.config.sources import PRESETS, load_settings
from fedgen_app.datasets.files.locate import find_sources
from fedgen_app.datasets.public import water
from fedgen_app.datasets.public.catalogue import CATALOGUE
from fedgen_app.datasets.public.layouts import CHANNELS
from fedgen_app.engines.processes import free_port
from fedgen_app.engines.superlink import isolated_environment
from fedgen_app.errors import FedGenError

MOODS = ["a dull and tired film", "a warm and witty film"]
AIR = "PM2.5 PM10 SO2 NO2 CO O3 TEMP PRES DEWP RAIN WSPM".split()  # noqa: SIM905
STATIONS = ["Dingling", "Nongzhanguan", "Wanshouxigong", *(f"Station{n}" for n in range(9))]


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def readings(minutes=2000):
    """Each sensor gives the minute's number. Every 100 minutes end in an event of ten."""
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
        har[f"UCI HAR Dataset/{split}/subject_{split}.txt"] = lines(
            first + np.arange(60)[:, None] // 30
        )
        har[f"UCI HAR Dataset/{split}/y_{split}.txt"] = lines(labels[:, None] + 1)
        for name in CHANNELS:
            signal = lines(generator.normal(size=(60, 128)).round(3) + labels[:, None], "  ")
            har[f"UCI HAR Dataset/{split}/Inertial Signals/{name}_{split}.txt"] = signal
    hours = pd.date_range("2013-03-01", periods=400, freq="h")
    air = pd.DataFrame({part: getattr(hours, part) for part in ("year", "month", "day", "hour")})
    air = air.assign(wd="N", **{name: generator.integers(1, 150, 400) for name in AIR})
    stations = {
        f"PRSA/PRSA_Data_{name}_20130301-20170228.csv": air.assign(station=name).to_csv(index=False)
        for name in STATIONS
    }
    heart = lines(np.column_stack([generator.integers(1, 4, (60, 13)), labels]), ",")
    return {
        "SST-2.zip": zipped({"SST-2/train.tsv": reviews, "SST-2/dev.tsv": reviews}),
        "train.csv": news,
        "test.csv": news,
        "har.zip": zipped({"UCI HAR Dataset.zip": zipped(har)}),
        "1_gecco2018_water_quality.csv": readings(),
        "air.zip": zipped({"data.csv": "other", "PRSA2017.zip": zipped(stations)}),
        **{each.name: log() for each in CATALOGUE["bpic2015"].downloads},
        **{each.name: heart for each in CATALOGUE["heart_disease"].downloads},
    }


FILES = {name: e if isinstance(e, bytes) else e.encode() for name, e in published().items()}


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Every address in the catalogue leads here."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(name := self.path[1:])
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
                    address=f"http://127.0.0.1:{port}/{each.name}",
                    md5=each.md5 and hashlib.md5(FILES[each.name]).hexdigest(),
                )
                for each in data.downloads
            ]
            monkeypatch.setitem(CATALOGUE, name, replace(data, downloads=downloads))

    monkeypatch.setenv("FEDGEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("FEDGEN_DATA", raising=False)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.move_to = dict(FILES), [], move_to
        move_to(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"watch"}))
def test_a_preset_downloads_once_runs_and_gives_credit(publisher, tmp_path, capsys, preset):
    small = {"rounds": 1, "training.steps": 2, "data.text": {"model": None, "buckets": 16}}
    if load_settings(preset).data.partition.clients:
        small["data.partition.clients"] = 2
    summary = fedgen_app.run(preset, small, out=tmp_path / "out").summary
    assert summary["test_rows"] >= 40
    assert len(publisher.asked) == len(set(publisher.asked)) > 0
    printed = capsys.readouterr()
    assert "Licence: " in printed.out
    assert publisher.asked[0] in printed.err
    # The cache is laid out as FEDGEN_DATA is, and the stored config names neither.
    assert "cache" not in (tmp_path / "out" / "config.yaml").read_text().replace(str(tmp_path), "")


@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"watch"}))
def test_a_preset_states_its_licence(preset):
    assert "# Licence: " in PRESETS[preset].read_text()


def test_texts_and_signals_arrive_whole(publisher):
    def first(address):
        return pd.read_parquet(find_sources([address], "train")[0]).iloc[1].to_dict()

    assert first("public://sst2/validation.parquet") == {
        "idx": 1,
        "sentence": f'"{MOODS[1]} ',
        "label": 1,
    }
    assert first("public://ag_news/test.parquet") == {"text": f'Film, "new" {MOODS[1]}', "label": 1}
    window = first("public://uci_har/test.parquet")
    assert (window["subject"], window["label"], len(window["total_acc_z"])) == (7, 2, 128)


def test_water_is_balanced_and_no_reading_is_in_two_periods(publisher):
    used = []
    for period in water.PERIODS:
        frame = pd.read_parquet(find_sources([f"public://water/{period}.parquet"], "train")[0])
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
    assert publisher.asked == []


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("heart_disease", "processed.va.data", None, "answers 404"),
        ("heart_disease", "processed.va.data", b"1,2", "fails its checksum"),
        ("sst2", "SST-2.zip", b"<html>Sign in</html>", "not as it was published"),
        ("beijing_air", "air.zip", zipped({}), "0 stations"),
        ("bpic2015", "BPIC15_5.xes", FILES["BPIC15_5.xes"][:999], "not a whole XES log"),
    ],
    ids=["absent", "damaged", "a page", "empty", "cut short"],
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
