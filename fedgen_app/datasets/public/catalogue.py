"""The catalogue gives each public data set's authors, licence, downloads and file layout.

The images' addresses and checksums are those that other public loaders give, and are untried.
CIFAR's versions for Python are pickles, so the binary ones are read.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedgen_app.datasets.public import layouts

UCI, FOUR_TU = "https://archive.ics.uci.edu", "https://data.4tu.nl/file"
AG_NEWS = "https://raw.githubusercontent.com/mhjabreel/CharCnn_Keras/master/data/ag_news_csv"
HEART = f"{UCI}/ml/machine-learning-databases/heart-disease"
HAR = f"{UCI}/static/public/240/human+activity+recognition+using+smartphones.zip"
AIR = f"{UCI}/static/public/501/beijing+multi+site+air+quality+data.zip"
WATER = "https://zenodo.org/records/3884398/files/1_gecco2018_water_quality.csv?download=1"
TORONTO = "https://www.cs.toronto.edu/~kriz"
# The authors' own links lead to Google Drive's pages, and not to files.
FAIRFACE = (
    "https://huggingface.co/datasets/HuggingFaceM4/FairFace/resolve/"
    "54d573cdb8b5af490ba8da9da2799628f6e5c496/0.25"
)
BPIC = {
    1: "6f35269e-4ce7-4bc4-9abb-b3cea04cad00/2c8d5827-3e08-471d-98e2-6ffdec92f958",
    2: "372d0cad-3fb1-4627-8ea9-51a09923d331/d653a8ec-4cd1-4029-8b61-6cfde4f4a666",
    3: "d6741425-5f62-4a59-92c5-08bae64b4611/21b574ab-02ba-4dfb-badc-bb46ce0edc44",
    4: "34216d8a-f054-46d4-bf03-d9352f90967e/68923819-b085-43be-abe2-e084a0f1381f",
    5: "32b70553-0765-4808-b155-aa5319802c8a/d39e1365-e4b8-4cb8-83d3-0b01cbf6f8c2",
}


@dataclass(frozen=True)
class Download:
    url: str
    md5: str | None = None  # where one is published. It detects a damaged file, not a forged one.
    sha256: str | None = None
    save_as: str = ""

    @property
    def name(self) -> str:
        return self.save_as or Path(self.url.partition("?")[0]).name


@dataclass(frozen=True)
class PublicData:
    credit: str
    licence: str
    downloads: Sequence[Download]
    write_files: Callable[[Mapping[str, bytes], Path], None]


CATALOGUE = {
    "sst2": PublicData(
        "Socher, Perelygin, Wu, Chuang, Manning, Ng and Potts 2013",
        "none stated",
        [Download("https://dl.fbaipublicfiles.com/glue/data/SST-2.zip")],
        layouts.write_sst2,
    ),
    "ag_news": PublicData(
        "Zhang, Zhao and LeCun 2015, from Antonio Gulli's corpus",
        "for research and other non-commercial use",
        [
            Download(f"{AG_NEWS}/train.csv", "b1a00f826fdfbd249f79597b59e1dc12"),
            Download(f"{AG_NEWS}/test.csv", "d52ea96a97a2d943681189a97654912d"),
        ],
        layouts.write_ag_news,
    ),
    "uci_har": PublicData(
        "Anguita, Ghio, Oneto, Parra and Reyes-Ortiz 2013",
        "CC BY 4.0, but its README forbids commercial use",
        [Download(HAR, save_as="har.zip")],
        layouts.write_har,
    ),
    "gecco2018_water": PublicData(
        "Moritz, Rehbach, Chandrasekaran, Rebolledo and Bartz-Beielstein 2018",
        "CC BY 4.0",
        [Download(WATER, "270bbe949b418e5d2d1dc47276fcc332")],
        layouts.write_gzipped,
    ),
    "bpic2015": PublicData(
        "van Dongen 2015",
        "4TU General Terms of Use",
        [Download(f"{FOUR_TU}/{path}", save_as=f"BPIC15_{n}.xes") for n, path in BPIC.items()],
        layouts.write_event_logs,
    ),
    "beijing_air": PublicData(
        "Song Chen 2017",
        "CC BY 4.0",
        [Download(AIR, save_as="air.zip")],
        layouts.write_air_stations,
    ),
    "heart_disease": PublicData(
        "Janosi, Steinbrunn, Pfisterer and Detrano 1989",
        "CC BY 4.0",
        [
            Download(f"{HEART}/processed.{site}.data", md5)
            for site, md5 in {
                "cleveland": "2d91a8ff69cfd9616aa47b59d6f843db",
                "hungarian": "22e96bee155b5973568101c93b3705f6",
                "switzerland": "9a87f7577310b3917730d06ba9349e20",
                "va": "4249d03ca7711e84f4444768c9426170",
            }.items()
        ],
        layouts.write_unchanged,
    ),
    # These are CIFAR's binary versions, since those for Python are pickles.
    "cifar10": PublicData(
        "Krizhevsky 2009",
        "none stated, but a citation is requested",
        [Download(f"{TORONTO}/cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530")],
        layouts.write_cifar10,
    ),
    "cifar100": PublicData(
        "Krizhevsky 2009",
        "none stated, but a citation is requested",
        [Download(f"{TORONTO}/cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8")],
        layouts.write_cifar100,
    ),
    "fairface": PublicData(
        "Karkkainen and Joo 2021",
        "CC BY 4.0",
        [
            Download(
                f"{FAIRFACE}/train-00000-of-00002-d405faba4f4b9b85.parquet",
                sha256="acebfc4a735050d0ee618b3c690ad91e1b11bcc25151f398f06990bc15e99d06",
                save_as="train.parquet",
            ),
            Download(
                f"{FAIRFACE}/validation-00000-of-00001-951dbd63c8724ee1.parquet",
                sha256="d0cfac2888356b3d3fa3d837bc30961d8c860934e4c5df862e8cb87812bfa137",
                save_as="validation.parquet",
            ),
        ],
        layouts.write_unchanged,
    ),
}
