from pathlib import Path

import pytest

from rulloss.definitions import register_of, registered
from rulloss.storage.catalog import open_store
from rulloss.storage.store import Store

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("NASA's data and the sample files are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def a_cache_of_its_own(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def store(tmp_path):
    return open_store(Store(tmp_path / "store"))


@pytest.fixture(autouse=True)
def plugins_do_not_outlive_their_test():
    yield
    for (what, name), each in registered().items():
        if not each.built_in:
            del register_of(what)[name]
