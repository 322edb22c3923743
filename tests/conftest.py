import os
import pickle
import tempfile
from concurrent.futures import Executor, Future

# Before datasets is imported, which reads these once.
_cache = tempfile.TemporaryDirectory(prefix="hfspeech-tests-")
os.environ["HF_DATASETS_CACHE"] = _cache.name
os.environ["HF_ASSETS_CACHE"] = f"{_cache.name}/assets"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")

import hypothesis  # noqa: E402
import pytest  # noqa: E402
from hub import TOKEN, Hub  # noqa: E402
from support import DATA, SAMPLE  # noqa: E402

import hfspeech  # noqa: E402
from hfspeech.pool import Pool  # noqa: E402

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With HFSPEECH_NO_SKIPS set, as in CI, a test that skips fails."""
    report = yield
    if report.skipped and os.environ.get("HFSPEECH_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


class InThisProcess(Executor):
    """Passes tasks and results as pickles, as to a worker."""

    def submit(self, function, *arguments):
        future, (function, arguments) = Future(), pickle.loads(pickle.dumps((function, arguments)))
        try:
            future.set_result(pickle.loads(pickle.dumps(function(*arguments))))
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.fixture(autouse=True)
def without_forks(request, monkeypatch):
    """Forking a process that holds torch takes as long as a small run. Tests that are marked `forks` do it."""
    if not request.node.get_closest_marker("forks"):
        forking = Pool._executor
        monkeypatch.setattr(
            Pool, "_executor", lambda pool, tasks: InThisProcess() if pool.is_local else forking(pool, tasks)
        )
        # Workers that do not fork get a pickle of the job.
        monkeypatch.setattr("hfspeech.scan.job.Job.leave_to_forks", lambda job: pickle.dumps(job))


def _shared(name):
    if not (DATA / name).is_dir():
        pytest.skip(f"the real {name} data is absent; set HFSPEECH_TEST_DATA to its parent folder")
    return DATA / name


@pytest.fixture(scope="session")
def corpora():
    return _shared("corpora")


@pytest.fixture(scope="session")
def golden():
    return _shared("golden")


@pytest.fixture(scope="session")
def librispeech(corpora):
    return corpora / "librispeech" / "test-other"


@pytest.fixture(scope="session")
def sample_corpus(tmp_path_factory):
    """Shared by many tests: copy it before changing it."""
    out = tmp_path_factory.mktemp("prepared") / "sample"
    hfspeech.prepare(SAMPLE, out)
    return out


@pytest.fixture
def out(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def hub():
    with Hub() as server:
        yield server
        server.shutdown()


@pytest.fixture
def push(hub, tmp_path, monkeypatch):
    """`hfspeech.push` in this process, which can reach only the stand-in and never sleeps."""
    import huggingface_hub.constants

    from hfspeech.hub import http_library

    httpx = http_library()

    def send(client, request, **options):
        if not str(request.url).startswith(f"{hub.url}/"):
            pytest.fail(f"tried to reach {request.url}")
        return real_send(client, request, **options)

    real_send = httpx.Client.send
    monkeypatch.setattr(httpx.Client, "send", send)
    for name, value in {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_OFFLINE": False,
    }.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    return lambda corpus, name="me/corpus", token=TOKEN, **options: hfspeech.push(corpus, name, token=token, **options)


@pytest.fixture(scope="session")
def hub_model():
    """Gives back a model's name once it is known to be reachable."""
    from huggingface_hub import hf_hub_download

    def reachable(name, file="config.json"):
        try:
            hf_hub_download(name, file)
        except Exception as error:
            pytest.skip(f"cannot download {name}: {type(error).__name__}")
        return name

    return reachable
