"""Pushing a run and loading it again, against a stand-in for the Hub that each test starts for itself."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

import kinema
from kinema.report.model_card import model_card
from support import refused, run


class Hub(BaseHTTPRequestHandler):
    """Holds one repository."""

    def answer(self, content, status=200, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(content)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/create"):
            server.created = json.loads(body)
            self.answer({"url": f"{constants.ENDPOINT}/me/net"})
        elif "/preupload/" in self.path:
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            self.answer({"files": [{"path": file["path"]} | modes for file in json.loads(body)["files"]]})
        elif "/commit/" in self.path:
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            server.files |= {file["path"]: base64.b64decode(file["content"]) for file in files}
            server.commit = hashlib.sha1(body).hexdigest()
            url = f"{constants.ENDPOINT}/me/net/commit/{server.commit}"
            self.answer({"commitUrl": url, "commitOid": server.commit})
        else:
            self.answer({})

    def do_GET(self):
        files, name = self.server.files, self.path.rpartition("/")[2]
        if "/tree/" in self.path:
            self.answer([{"type": "file", "path": path, "size": 1, "oid": "0"} for path in files])
        elif name in files:
            etag = f'"{hashlib.sha1(files[name]).hexdigest()}"'
            self.answer(files[name], ETag=etag, X_Repo_Commit=self.server.commit)
        else:
            self.answer(b"", 404, X_Error_Code="EntryNotFound")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "stand-in")
        yield server
        server.shutdown()


def test_a_pushed_run_gives_its_answers_and_knows_its_footage(hub, trained, clips, tmp_path, monkeypatch):
    assert run("push", trained, "me/net", "--json").json == {"model": "hf:me/net"}
    assert hub.created.get("visibility") == "private" or hub.created["private"]
    assert hub.files.keys() == {"model.safetensors", "config.json", "README.md"}
    assert not any(clips.name.encode() in content or b"left-00" in content for content in hub.files.values())
    assert b"| left |" in hub.files["README.md"]
    video = clips / "val/left/left-00.mp4"
    assert kinema.load("hf:me/net").predict(video) == kinema.load(trained).predict(video)
    assert kinema.evaluate("hf:me/net", clips)["videos"] == 9
    assert "trained on" in refused("evaluate", "hf:me/net", clips / "train")
    run("train", clips, "--out", tmp_path / "child", "--init", "hf:me/net", "--epochs", 1)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert kinema.load("hf:me/net").classes == ["grow", "left", "right"]


def test_a_model_is_replaced_only_on_request_and_then_loads_anew(hub, trained, colour_model):
    kinema.push(trained, "me/net")
    assert "left" in kinema.load("hf:me/net").classes
    assert "--overwrite" in refused("push", colour_model, "me/net")
    kinema.push(colour_model, "hf:me/net", overwrite=True)
    assert "red" in kinema.load("hf:me/net").classes


def test_bad_names_and_no_network_get_one_line(hub, trained, monkeypatch):
    assert "OWNER/NAME" in refused("push", trained, "net", code=2)
    assert "config.json" in refused("predict", "hf:me/net", trained / "config.json")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "cannot push" in refused("push", trained, "me/net")


def test_class_names_stay_text_in_the_card(trained):
    metadata = kinema.load(trained).metadata.model_copy(update={"classes": ["<img src=x>", "a|b\n# [c](d)"]})
    rows = model_card("me/net", metadata, None).splitlines()[-2:]
    assert [row.count("|") for row in rows] == [3, 3]
    assert not set("<[") & set("".join(rows))
