"""Models by hub name, from a local stand-in for the hub."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants

import maskwright
from maskwright.hub import hub_model

OLD, NEW, TEXT = "a" * 40, "b" * 40, "It is a <mask> of the class."


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        revision, name = self.path.split("/resolve/")[1].split("/", 1)
        hub.asked.append(name)
        commit = hub.refs.get(revision, revision)
        path = hub.commits[commit] / name if commit in hub.commits else None
        status, code = 200, None
        if path is None or not path.is_file():
            status, code = 404, "EntryNotFound" if path else "RevisionNotFound"
        status, code = hub.faults.get((self.command, name), (status, code))
        body = path.read_bytes() if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        if status == 200 or not hub.is_mirror:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("X-Error-Code", code or "")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(trained, untrained, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commits, server.refs = {OLD: untrained, NEW: trained / "model"}, {"main": NEW}
        server.asked, server.faults, server.is_mirror = [], {}, False
        address = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        hub_model.cache_clear()
        yield server
        server.shutdown()
    hub_model.cache_clear()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_revision_is_named_and_a_push_changes_nothing_midway(hub, untrained, trained, is_mirror):
    hub.refs["v1"], hub.is_mirror = OLD, is_mirror
    assert maskwright.fill("us/model@v1", TEXT) == maskwright.fill(untrained, TEXT)
    assert hub_model("us/model").commit == NEW
    hub.refs["main"] = OLD
    assert maskwright.fill("us/model", TEXT) == maskwright.fill(trained, TEXT)


def test_a_cached_model_costs_one_request_and_works_offline(hub, monkeypatch, cli):
    first = cli("fill", "us/model", TEXT)
    hub_model.cache_clear()
    hub.asked.clear()
    assert cli("fill", "us/model", TEXT).out == first.out
    assert hub.asked == ["config.json"]
    hub_model.cache_clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    offline = cli("fill", "us/model", TEXT)
    assert (offline.out, offline.err) == (first.out, "")


def test_a_file_that_could_not_be_asked_for_is_not_taken_as_absent(hub, monkeypatch, cli, tmp_path):
    maskwright.fill("us/model", TEXT)
    shutil.rmtree(tmp_path / "cache/models--us--model/.no_exist")
    hub_model.cache_clear()
    hub.faults["HEAD", "modules.json"] = 403, None
    failed = cli("fill", "us/model", TEXT)
    assert failed.status == 1 and "could not fetch modules.json" in failed.err
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    offline = cli("fill", "us/model", TEXT)
    assert offline.status == 0 and offline.err.count("cached files are taken") == 1


@pytest.mark.parametrize("name", ["tokenizer.json", "model.safetensors"])
def test_a_failed_download_is_one_error_and_can_be_tried_again(hub, cli, monkeypatch, name):
    def failing(repository, filename, **options):
        if filename == name:
            raise RuntimeError("the connection was reset")
        return huggingface_hub.hf_hub_download(repository, filename, **options)

    with monkeypatch.context() as patch:
        patch.setattr("maskwright.hub.hf_hub_download", failing)
        failed = cli("fill", "us/model", TEXT)
    assert failed.status == 1
    assert failed.err.endswith(f"could not fetch {name}: the connection was reset\n")
    assert cli("fill", "us/model", TEXT).status == 0


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ((401, "GatedRepo"), "gated"),
        ((401, "RepoNotFound"), "private"),
        ((404, "RevisionNotFound"), "no such revision"),
        ((403, None), "asking failed"),
    ],
)
def test_each_refusal_has_its_own_cause(hub, cli, fault, words):
    hub.faults["HEAD", "config.json"] = fault
    cli("fill", "us/model", TEXT).assert_refused("us/model", words)
