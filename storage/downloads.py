"""Downloads of public data: the only requests that leave the machine."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from rulloss.errors import Unavailable

ATTEMPTS, PAUSE_SECONDS, TIMEOUTS = 4, 1.0, (2.5, 30)
LONGEST_PAUSE = 60


@dataclass(frozen=True)
class Mirror:
    url: str
    sha256: str | None = None


def _from_mirror(mirror: Mirror, folder: Path, name: str) -> str:
    """The fault, if any. A host that can't be reached is tried once, so that a machine with no network soon knows."""
    import pooch
    import requests

    pooch.get_logger().disabled = True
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
    faults = []
    for mirror in mirrors:
        if not (fault := _from_mirror(mirror, folder, name)):
            return folder / name
        faults.append(f"{urlsplit(mirror.url).netloc} {fault}")
    raise Unavailable(f"{name} could not be downloaded: {'; '.join(faults)}.")
