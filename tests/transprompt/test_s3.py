"""Data, checkpoints and models on an S3 server."""

import os
import threading
import time

import pytest

from benchmarks.rig import BUCKET, free_port, s3_server
from tests.helpers import EXAMPLES, TINY, stored_difference
from transprompt import Classifier, s3, storage
from transprompt.config import S3_ENDPOINT_VARIABLE

QUICK = ["--model", TINY, "--epochs", "2", "--precision", "fp32"]
SECRET = "a-secret-that-is-stored-nowhere"


@pytest.fixture(scope="module")
def server():
    with s3_server(dict(os.environ)) as server:
        yield server


@pytest.fixture
def bucket(server, monkeypatch, request):
    monkeypatch.setenv(S3_ENDPOINT_VARIABLE, server.url)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    return f"s3://{BUCKET}/{request.node.originalname}"


def test_a_run_from_s3_to_s3_equals_one_on_disk_and_stores_no_secret(bucket, server, run, tmp_path, monkeypatch):
    for file in EXAMPLES.glob("[fh]*/*.csv"):
        storage.write_whole(f"{bucket}/{file.parent.name}/{file.name}", file.read_bytes())
    run("fit", EXAMPLES / "films", "--unseen", EXAMPLES / "hotels", *QUICK, "--out", tmp_path)
    monkeypatch.delenv(S3_ENDPOINT_VARIABLE)
    command = ["fit", f"{bucket}/films", "--unseen", f"{bucket}/hotels", *QUICK, "--out", f"{bucket}/out"]
    printed = run(*command, "--s3-endpoint", server.url)
    assert stored_difference(tmp_path, f"{bucket}/out") == 0
    assert run(*command).err.count("is already trained") == 3

    run("predict", f"{bucket}/out/hotels", f"{bucket}/hotels/test.csv", "--out", f"{bucket}/labels.csv")
    on_disk = run("predict", tmp_path / "hotels", EXAMPLES / "hotels/test.csv").out
    assert storage.read_whole(f"{bucket}/labels.csv").decode() == on_disk

    files, path = storage.locate(f"{bucket}/out")
    stored = files.cat(path, recursive=True, on_error="omit")
    assert len(stored) > 15 and not any(".unfinished" in name for name in stored)
    assert not any(SECRET.encode() in data for data in [*stored.values(), printed.out.encode(), printed.err.encode()])


def test_a_model_moves_within_the_store(bucket):
    classifier = Classifier(TINY, epochs=0).fit(["a", "b"], [0, 1])
    classifier.save(f"{bucket}/first")
    storage.move(f"{bucket}/first", f"{bucket}/second")
    assert (Classifier.load(f"{bucket}/second").predict_proba(["a"]) == classifier.predict_proba(["a"])).all()


def test_a_short_outage_is_waited_out(bucket, server):
    storage.write_json(f"{bucket}/file", 1)
    outage = threading.Thread(target=server.go_away, args=[4])
    outage.start()
    time.sleep(1)
    started = time.monotonic()
    assert storage.read_json(f"{bucket}/file") == 1
    assert time.monotonic() - started > 2
    outage.join()


def test_a_server_that_stays_away_is_named(bucket, refusal, monkeypatch):
    monkeypatch.setattr(s3, "_PATIENCE_SECONDS", 1)
    message = refusal("fit", EXAMPLES / "films", "--out", bucket, "--s3-endpoint", f"http://127.0.0.1:{free_port()}")
    assert "S3 has not answered" in message


def test_wrong_or_misplaced_credentials_are_named_and_not_shown(bucket, refusal):
    with s3_server(dict(os.environ), refusing=True) as strict:
        for places in ([EXAMPLES / "films", "--out", bucket], [f"{bucket}/films.csv"]):
            assert "S3 refused" in refusal("fit", *places, "--s3-endpoint", strict.url)
    for flags in (["--out", f"s3://key:{SECRET}@bucket/x"], ["--s3-endpoint", f"http://key:{SECRET}@127.0.0.1"]):
        message = refusal("fit", EXAMPLES / "films", *flags)
        assert "redentials" in message and SECRET not in message
