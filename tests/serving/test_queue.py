"""What needs a model that can be held still."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from fastapi.testclient import TestClient
from servers import metric
from support import of_tokens
from toys import save_random

import maskwright
from maskwright.inference.predictor import Predictor
from maskwright.serving.app import make_app
from maskwright.serving.batcher import Batcher
from maskwright.serving.settings import ServerSettings


class Held:
    """Waits to be let go, and fails on any input of 13 tokens."""

    batch_tokens = 40

    def __init__(self, backend):
        self.backend, self.free, self.batches = backend, Event(), []

    def run(self, output_kind, windows):
        self.batches.append(list(map(len, windows)))
        assert self.free.wait(30)
        if 13 in map(len, windows):
            raise maskwright.InputError("unlucky")
        return self.backend.run(output_kind, windows)


class HeldByCore(Held):
    cores = 2

    def __init__(self, backend):
        super().__init__(backend)
        self.on_one_core = []

    def run_on_one_core(self, output_kind, windows):
        self.on_one_core.append(list(map(len, windows)))
        return self.run(output_kind, windows)


def wait_for(read, expected):
    deadline = time.monotonic() + 30
    while read() != expected:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def crowd(tokenizer, tmp_path, monkeypatch):
    """Fills the queue with texts of those lengths. Gives the batches, and everyone's answers."""

    def run(*lengths, kind=Held):
        loaded = Predictor(save_random(tmp_path, tokenizer, "classification", "ab"))
        run.held = held = kind(loaded.backend)
        batchers = []

        def kept(*arguments):
            batchers.append(Batcher(*arguments))
            return batchers[0]

        monkeypatch.setattr("maskwright.serving.app.Batcher", kept)
        app = make_app(loaded.through(held), ServerSettings(max_queue=len(lengths)))
        with TestClient(app) as client, ThreadPoolExecutor(len(lengths)) as threads:

            def ask(tokens):
                return client.post("/predict", json={"input": of_tokens(tokens - 2)})

            # One at a time, so that the batches do not depend on which thread runs first.
            answers, [batcher] = [], batchers
            for sent, length in enumerate(lengths, 1):
                answers.append(threads.submit(ask, length))
                running = min(sent, getattr(held, "cores", 1))
                wait_for(
                    lambda: (len(held.batches), len(batcher._waiting)), (running, sent - running)
                )
            assert metric(client, "maskwright_queue_requests") == len(lengths)
            refused = ask(5)
            held.free.set()
            served = [answer.result() for answer in answers]
            wait_for(lambda: batcher._busy_lanes, 0)
            return held.batches, [*served, refused, ask(5)]

    return run


def test_waiting_requests_are_batched_by_tokens_and_a_full_queue_answers_429(crowd):
    batches, (*served, refused, later) = crowd(5, *[10] * 6)
    assert batches == [[5], [10] * 4, [10] * 2, [5]]
    assert {one.status_code for one in (*served, later)} == {200}
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert "limit of 7 requests" in refused.text


def test_a_lone_request_gets_every_core_and_a_crowd_gets_a_batch_on_each(crowd):
    batches, (*served, _, later) = crowd(5, *[10] * 5, kind=HeldByCore)
    assert (batches[:2], batches[-1]) == ([[5], [10]], [5])
    assert [10, 10] in batches
    assert max(map(sum, batches)) <= Held.batch_tokens / 2
    assert [10] in crowd.held.on_one_core
    assert [5] not in crowd.held.on_one_core
    assert served[0].json() == later.json()
    scores = [one.json()[0]["score"] for one in served[1:]]
    assert scores == pytest.approx(scores[:1] * 5, abs=1e-5)


def test_a_request_that_fails_in_the_model_does_not_fail_its_batch_mates(crowd):
    batches, answers = crowd(5, 10, 13, 11)
    assert sorted(batches[1]) == [10, 11, 13]
    assert [one.status_code for one in answers] == [200, 200, 400, 200, 429, 200]
