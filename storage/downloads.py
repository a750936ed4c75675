"""Downloads of NASA's data: the only requests that leave the machine."""

import sys
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import pooch
import requests

from rulloss.errors import UserError

ATTEMPTS, PAUSE_SECONDS, TIMEOUTS = 4, 1.0, (2.5, 30)
LONGEST_PAUSE, FRESH_SECONDS = 60, 3600
FIRST_OMNI_YEAR = 2011


@dataclass(frozen=True)
class Mirror:
    url: str
    sha256: str | None = None


_ZIP = "74bef434a34db25c7bf72e668ea4cd52afe5f2cf8e44367c55a82bfd91a5a34f"
CMAPSS = (
    Mirror("https://zenodo.org/records/15346912/files/CMAPSSData.zip?download=1", _ZIP),
    Mirror("https://data.nasa.gov/docs/legacy/CMAPSSData.zip", _ZIP),
    Mirror(
        "https://phm-datasets.s3.amazonaws.com/NASA/6.+Turbofan+Engine+Degradation+Simulation+Data+Set.zip",
        "c9c5dec12a945a82e8bb4446589d7fb3cc057b5e5d81fa1a12e25ee9912ad3b2",
    ),
)
OMNI = "https://spdf.gsfc.nasa.gov/pub/data/omni/low_res_omni/"


class Unavailable(UserError):
    """A source can't be had at all, as opposed to being faulty."""


def _from_mirror(mirror: Mirror, folder: Path, name: str) -> str:
    """The fault, if any. A host that can't be reached is tried once, so that a machine with no network soon knows."""
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**16, timeout=TIMEOUTS)
    asked_pause = 0.0
    for attempt in range(ATTEMPTS):
        time.sleep(max(asked_pause, PAUSE_SECONDS * attempt**2))
        try:
            pooch.retrieve(mirror.url, mirror.sha256, name, folder, downloader=downloader)
        except requests.HTTPError as error:
            status = getattr(error.response, "status_code", 500)
            fault = f"answered {status}"
            asked = getattr(error.response, "headers", {}).get("Retry-After", "")
            asked_pause = min(int(asked), LONGEST_PAUSE) if asked.isdecimal() else 0
            if status < 500 and status != HTTPStatus.TOO_MANY_REQUESTS:
                break
        except requests.ConnectionError as error:
            # urllib3 gives a reason only when no connection was made.
            if hasattr(error.args[0], "reason"):
                return "could not be reached"
            fault = "cut the transfer"
        except requests.RequestException:
            fault = "cut the transfer"
        except ValueError:
            return "sent a file with the wrong checksum"
        else:
            return ""
    return fault


def fetch(mirrors: Sequence[Mirror], folder: Path, name: str) -> Path:
    pooch.get_logger().disabled = True
    faults = []
    for mirror in mirrors:
        if not (fault := _from_mirror(mirror, folder, name)):
            return folder / name
        faults.append(f"{urlsplit(mirror.url).netloc} {fault}")
    raise Unavailable(f"{name} could not be downloaded: {'; '.join(faults)}.")


def download_cmapss(folder: Path) -> None:
    fetch(CMAPSS, folder, "CMAPSSData.zip")


def omni_years(until: int, complete: Collection[int]) -> list[int]:
    """Those to fetch: up to a year, or all. Of `complete` ones only the last two, which NASA still fills in."""
    this_year = datetime.now(UTC).year
    years = range(FIRST_OMNI_YEAR, (until or this_year) + 1)
    return [year for year in years if year not in complete or year >= this_year - 1]


def download_omni(folder: Path, years: Sequence[int]) -> None:
    """Years that an earlier try left in the folder are kept. NASA revises them, so no checksum is pinned."""
    this_year = datetime.now(UTC).year
    for year in years:
        file = folder / f"omni2_{year}.dat"
        if year >= this_year - 1 and file.exists() and time.time() - file.stat().st_mtime > FRESH_SECONDS:
            file.unlink()
        try:
            fetch([Mirror(OMNI + file.name)], folder, file.name)
        except Unavailable as error:
            # A new year's file appears some weeks late.
            if year == this_year and "answered 404" in str(error):
                return
            if kept := len(list(folder.glob("omni2_*.dat"))):
                raise Unavailable(f"{error} The next try goes on from the {kept} finished so far.") from None
            raise
