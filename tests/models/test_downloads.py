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


class Files(BaseHTTPRequestHandler):
    """Serves the server's `files` as the Hub does, and hangs up on a request for anything else."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        if self.path in self.server.files:
            self.send_response(200)
            self.send_header("Content-Length", len(self.server.files[self.path]))
            self.send_header("ETag", '"1"')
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
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        yield server
        server.shutdown()


@pytest.mark.parametrize("flags", ["", "--model uniformer_s", "--backbone hf-hub:someone/net"])
def test_an_unreachable_hub_is_asked_once(flags, server, clips, tmp_path):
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
