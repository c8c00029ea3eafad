"""Nothing leaves the machine but the first download of weights."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from networks import write_flattener, write_yunet
from synthetic import real_data

YUNET, REVISION = "face_detection_yunet_2023mar.onnx", "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
ADDRESS = f"/opencv/face_detection_yunet/resolve/{REVISION}/{YUNET}"
ENCODER = "net.onnx:mean=0,std=255"
ENROL = "enroll", "ann.npy", "--name", "ann", "--gallery", "g", "--encoder", ENCODER


@pytest.fixture
def user(tmp_path):
    """The environment of a user with an empty home folder, and none of the libraries' settings."""
    (home := tmp_path / "home").mkdir()
    write_flattener(tmp_path / "net.onnx", ["n", 6, 6, 3])
    np.save(tmp_path / "ann.npy", np.full((1, 6, 6, 3), 99, np.uint8))  # a crop, so never searched
    kept = {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "SYSTEMROOT"}
    inherited = {name: os.environ[name] for name in kept & os.environ.keys()}
    return inherited | dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR"), str(home))


@pytest.fixture
def offline(user, tmp_path):
    """Runs a program in a network namespace of its own, and gives the last line that it prints."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("no network namespace can be made")

    def run(program, **variables):
        command = "unshare", "-rn", sys.executable, "-c", program
        done = subprocess.run(
            command, env=user | variables, cwd=tmp_path, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


WORK = f"""
import json, sys
attempts = []
reaching_out = {{"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"}}
sys.addaudithook(lambda event, _: event in reaching_out and attempts.append(event))
from herml_protocols import Gallery
gallery = Gallery(encoder={ENCODER!r})
gallery.enroll("ann.npy", "ann")
gallery.save("g")
(row,) = Gallery.load("g").identify("ann.npy", threshold=0.5)
# The kernel counts what compiled code tries too.
names, counts = (line.split() for line in open("/proc/net/snmp") if line.startswith("Ip:"))
print(json.dumps([row["subject"], attempts, int(counts[names.index("OutNoRoutes")])]))
"""


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_an_onnx_encoder_attempts_no_connection_and_leaves_no_file(offline, tmp_path):
    write_yunet(tmp_path)
    assert offline(WORK, HERML_WEIGHTS=str(tmp_path)) == ["ann", [], 0]
    assert files_in(tmp_path / "home") == []


def test_a_plugin_that_imports_onnx_runtime_itself_leaves_no_file(offline, tmp_path):
    session = "onnxruntime.InferenceSession('net.onnx')"
    offline(f"import herml_protocols.hookspecs, onnxruntime; {session}; print(0)")
    assert files_in(tmp_path / "home") == []


@pytest.mark.parametrize(("setting", "expected"), [("", ["1", True]), ("0", ["0", False])])
def test_a_runtime_that_started_first_is_silenced_unless_the_user_objects(
    offline, setting, expected
):
    program = """
import json, os, unittest.mock, onnxruntime
onnxruntime.disable_telemetry_events = disable = unittest.mock.Mock()
from herml_protocols.hookspecs import onnx_session
onnx_session("net.onnx")
print(json.dumps([os.environ["ORT_DISABLE_TELEMETRY"], disable.called]))
"""
    assert offline(program, ORT_DISABLE_TELEMETRY=setting) == expected


@pytest.fixture
def hub(user, tmp_path):
    """A hub on the loopback, which serves its `content` and records its `requests`."""
    hub = SimpleNamespace(content=b"<html>", requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            hub.requests.append((self.path, str(self.headers).lower()))
            self.send_response(200 if self.path == ADDRESS else 404)
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", '"0123"')
            self.send_header("Content-Length", str(len(hub.content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(hub.content)

        do_POST = do_GET

    def enrol():
        hub.requests.clear()
        (tmp_path / "g").unlink(missing_ok=True)
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_TOKEN": "hf_fake"}
        command = sys.executable, "-m", "herml_protocols", *ENROL
        return subprocess.run(
            command, env=user | variables, cwd=tmp_path, text=True, capture_output=True
        )

    hub.enrol = enrol
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield hub
        server.shutdown()


def test_a_download_is_anonymous_and_pinned_and_other_content_is_refused(hub):
    refused = hub.enrol()
    assert refused.returncode == 2
    assert "8f2383e4" in refused.stderr
    assert {path for path, _ in hub.requests} == {ADDRESS}
    for _, headers in hub.requests:
        assert not any(word in headers for word in ("authorization", "hf_fake", "torch/", "agent/"))


def test_weights_are_fetched_once_and_again_when_they_are_damaged(hub, tmp_path):
    hub.content = real_data(f"models/{YUNET}").read_bytes()
    assert (hub.enrol().returncode, bool(hub.requests)) == (0, True)
    assert (hub.enrol().returncode, hub.requests) == (0, [])
    (cached,) = (tmp_path / "home").rglob(YUNET)
    cached.write_bytes(hub.content[:-1] + b"?")
    assert hub.enrol().returncode == 0
    assert cached.read_bytes() == hub.content


def test_weights_that_an_earlier_release_fetched_cause_no_request(hub, tmp_path):
    cache = tmp_path / "home/.cache/huggingface/hub/models--opencv--face_detection_yunet"
    (snapshot := cache / "snapshots" / ("a" * 40)).mkdir(parents=True)
    shutil.copy(real_data(f"models/{YUNET}"), snapshot)
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text(snapshot.name)
    assert (hub.enrol().returncode, hub.requests) == (0, [])
