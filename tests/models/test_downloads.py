"""Downloads of pretrained weights, against a server that each test starts for itself."""

import hashlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import timm
import torch
from huggingface_hub import constants

import kinema
from kinema.models.downloads import url_weights
from kinema.workflows.configure import run_settings
from support import refused
from tiny_transformers import reference, save, shrink


class Files(BaseHTTPRequestHandler):
    """Serves the server's `files` as the Hub does. For others it says what it `lacks`, or hangs up."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files and self.server.lacks:
            self.send_response(404)
            self.send_header("X-Error-Code", self.server.lacks)
            self.end_headers()
        elif self.path in self.server.files:
            self.send_response(200)
            self.send_header("Content-Length", len(self.server.files[self.path]))
            self.send_header("ETag", f'"{hashlib.sha1(self.path.encode()).hexdigest()}"')
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path, b""))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Files) as server:
        server.files, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        server.lacks = None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--model uniformer_s",
        "--model xclip_b32",
        "--model hf:someone/net",
        "--backbone hf-hub:someone/net",
    ],
)
def test_an_unreachable_hub_is_asked_once(flags, server, clips, tmp_path, monkeypatch):
    shrink(monkeypatch)
    error = refused("train", clips, "--out", tmp_path / "run", *flags.split())
    assert "connect to the network" in error
    assert len([path for path in server.requests if "/resolve/" in path]) == 1


def test_a_download_prints_nothing_and_is_kept(server, capfd):
    torch.save({"a": torch.ones(2)}, file := io.BytesIO())
    name = f"/net-{hashlib.sha256(file.getvalue()).hexdigest()[:8]}.pth"
    server.files = {name: file.getvalue(), "/net-00000000.pth": file.getvalue()}
    assert [url_weights(server.url + name)["a"].tolist() for _ in range(2)] == [[1, 1]] * 2
    assert (server.requests, capfd.readouterr().out) == ([name], "")
    with pytest.raises(kinema.KinemaError, match="invalid hash"):
        url_weights(server.url + "/net-00000000.pth")


@pytest.mark.parametrize("source", ["hf-hub", "local-dir"])
def test_a_backbone_from_outside_timms_list_has_its_own_normalisation(source, server, tmp_path):
    own = timm.get_pretrained_cfg("test_vit").to_dict() | {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    config = json.dumps({"architecture": "test_vit", "pretrained_cfg": own}).encode()
    server.files = {"/someone/net/resolve/main/config.json": config}
    (tmp_path / "config.json").write_bytes(config)
    backbone = f"{source}:{'someone/net' if source == 'hf-hub' else tmp_path}"
    settings = run_settings({"backbone": backbone})
    assert (settings.mean, settings.std) == ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))
    model = kinema.create_model("tsn_r50", 3, backbone=backbone, size=32)  # its own size is 160
    assert model(torch.zeros(1, 2, 3, 32, 32)).shape == (1, 3)


@pytest.fixture
def published(server, tmp_path):
    """Puts a V-JEPA 2 of over a megabyte on the server as someone/net, and returns its weights' address."""
    folder = save(reference("vjepa2", hidden_size=128), tmp_path / "source")
    for file in folder.iterdir():
        for revision in ("main", "0" * 40):
            server.files[f"/someone/net/resolve/{revision}/{file.name}"] = file.read_bytes()
    server.lacks = "EntryNotFound"
    return f"/someone/net/resolve/{'0' * 40}/model.safetensors"


def hub_weights():
    return kinema.create_model("hf:someone/net", 2, pretrained=True, seed=0).state_dict()


@pytest.mark.parametrize("lacks", ["EntryNotFound", "as a mirror says it"])
def test_a_hub_model_is_announced_once_and_then_needs_no_network(lacks, published, server, caplog):
    server.lacks, megabytes = lacks, round(len(server.files[published]) / 1e6)
    first = hub_weights()
    server.files, server.lacks = {}, None
    torch.testing.assert_close(hub_weights(), first)
    (note,) = [message for message in caplog.messages if "Downloading" in message]
    assert f"someone/net/model.safetensors ({megabytes} MB)" in note


def test_a_damaged_download_is_mended_or_named(published, server, tmp_path):
    first = hub_weights()
    (cached,) = tmp_path.glob("hub/*/snapshots/*/model.safetensors")
    cached.write_bytes(cached.read_bytes()[:-100])
    torch.testing.assert_close(hub_weights(), first)
    cached.write_bytes(b"")
    server.files[published] = b"<html>Please sign in to the network</html>"
    with pytest.raises(kinema.KinemaError, match=r"damaged.*proxy"):
        hub_weights()


def test_a_model_that_the_hub_lacks_is_named(server):
    server.lacks = "RepoNotFound"
    with pytest.raises(kinema.KinemaError, match="someone/net: the Hub has no such model"):
        hub_weights()
