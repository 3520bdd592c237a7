"""The page in a real Chromium, with a WAV file as its microphone."""

import json
import re
import threading

import numpy as np
import pytest
import soundfile
import soxr
from playwright.sync_api import expect

from kencorpus.models.nemotron.recognizer import Stream
from tests.extras.browser import chromium
from tests.extras.models.nemotron import speech
from tests.extras.models.serving.client import PATIENCE, token

SPOKEN = "habari moja mbili asante"
WAIT = {"timeout": PATIENCE * 1000}
PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """The file plays in a loop, so a busy machine that loses some of its audio gets another chance."""
    wav = tmp_path_factory.mktemp("microphone") / "speech.wav"
    samples = speech.say(SPOKEN.split(), speech.TRAIN_VOICES[0], np.random.default_rng(0)).samples
    soundfile.write(wav, soxr.resample(samples, speech.RATE, 48_000), 48_000, subtype="PCM_16")
    fake = ("--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream")
    with chromium(*fake, f"--use-file-for-fake-audio-capture={wav}") as started:
        yield started


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(**PHONE), []
    page.set_default_timeout(WAIT["timeout"])
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


def test_the_printed_link_shows_what_the_microphone_hears(server, page):
    requests, received = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: received.append(json.loads(frame))))
    page.goto(server.link())
    expect(page.get_by_role("heading")).to_contain_text("kalenjin", **WAIT)
    assert page.url == server.url
    page.reload()
    page.get_by_role("button", name="Start").tap()
    expect(page.get_by_role("log")).to_contain_text(SPOKEN, **WAIT)
    page.get_by_role("button", name="Stop").tap()
    expect(page.get_by_role("status")).to_have_text("Done.", **WAIT)
    assert received[-1] == {"text": page.get_by_role("log").inner_text(), "final": True}
    assert all(url.startswith(server.url) and "token" not in url.partition("#")[0] for url in requests)
    page.get_by_role("button", name="Clear").tap()
    expect(page.get_by_role("log")).to_be_empty(**WAIT)


def test_text_stays_text_and_fits_a_phone(server, page, monkeypatch):
    hostile = '<img src="x" onerror="document.title=1"> ng\'ato mũndũ ' + "W" * 3000
    monkeypatch.setattr(Stream, "feed", lambda stream, audio: hostile)
    monkeypatch.setattr(server.service.model, "language", "<b>x</b>")
    page.goto(server.link())
    page.get_by_role("button", name="Start").tap()
    expect(page.get_by_role("log")).to_have_text(hostile, **WAIT)
    assert page.locator("img, b").count() == 0
    assert page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]") == [360, 640]
    expect(page.get_by_role("button", name="Stop")).to_be_in_viewport(ratio=1, **WAIT)


def test_a_missing_or_expired_token_is_explained_and_a_new_link_mends_it(server, page):
    status = page.get_by_role("status")
    page.goto(server.url)
    expect(status).to_contain_text("no token", **WAIT)
    expect(page.get_by_role("button", name="Start")).to_be_disabled()
    page.goto(f"{server.url}#token={token(lasts=-5)}")
    page.get_by_role("button", name="Start").tap()
    expect(status).to_contain_text("has expired", **WAIT)
    page.goto(server.link())
    expect(status).to_contain_text("Press Start", **WAIT)
    page.get_by_role("button", name="Start").tap()
    expect(page.get_by_role("log")).to_contain_text(re.compile(r"\w"), **WAIT)


def start_talking(server, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(server.link())
    page.get_by_role("button", name="Start").tap()
    expect(page.get_by_role("log")).to_contain_text(re.compile(r"\w"), **WAIT)


def stop_talking(page):
    page.get_by_role("button", name="Stop").tap()
    expect(page.get_by_role("status")).to_have_text("Done.", **WAIT)
    return page.get_by_role("log").inner_text()


@pytest.fixture
def running(server, monkeypatch):
    """While it is cleared, the model hangs."""
    event = threading.Event()
    event.set()
    feed = Stream.feed
    monkeypatch.setattr(Stream, "feed", lambda stream, audio: event.wait() and feed(stream, audio))
    yield event
    event.set()


def test_a_server_that_hangs_is_told_of_and_given_up_and_the_text_can_be_copied(server, page, running, monkeypatch):
    status = page.get_by_role("status")
    health = server.service.health
    monkeypatch.setattr(server.service, "health", lambda: running.wait() and health())  # holds the event loop
    page.clock.install()
    start_talking(server, page)

    running.clear()
    expect(status).to_contain_text("not answering", **WAIT)
    running.set()
    expect(status).to_contain_text("Listening", **WAIT)

    running.clear()
    expect(status).to_contain_text("not answering", **WAIT)
    page.get_by_role("button", name="Stop").tap()
    page.get_by_role("button", name="Copy").tap()
    assert page.evaluate("navigator.clipboard.readText()").strip() == page.get_by_role("log").inner_text().strip() != ""
    page.clock.run_for(20_000)
    expect(status).to_contain_text("stopped answering")
    expect(page.get_by_role("button", name="Start")).to_be_enabled()
    expect(page.get_by_role("log")).not_to_be_empty()


def test_a_model_that_hangs_in_a_live_server_is_told_of(server, page, running):
    start_talking(server, page)
    running.clear()
    page.get_by_role("button", name="Stop").tap()
    expect(page.get_by_role("status")).to_contain_text("slow to finish", **WAIT)
    running.set()
    expect(page.get_by_role("status")).to_have_text("Done.", **WAIT)


def test_the_text_outlasts_a_reload_and_clear_can_be_undone(server, page):
    log = page.get_by_role("log")
    start_talking(server, page)
    page.reload()  # in mid-sentence
    expect(log).not_to_be_empty()
    first = log.inner_text()
    page.get_by_role("button", name="Clear").dblclick()
    page.reload()
    expect(log).to_be_empty()
    start_talking(server, page)
    second = stop_talking(page)
    page.get_by_role("button", name="Undo").tap()
    assert log.locator("p").all_inner_texts() == [first, second]


def test_one_press_makes_one_change_and_keeps_the_focus(server, page):
    talk, status, sockets = page.locator("#talk"), page.get_by_role("status"), []
    page.on("websocket", lambda socket: sockets.append(socket))
    page.goto(server.link())
    ended = re.compile("Done|No words were")

    talk.dblclick(delay=60)
    expect(status).to_contain_text("Listening", **WAIT)
    talk.dblclick(delay=60)
    expect(status).to_contain_text(ended, **WAIT)
    for outcome in ("Listening", ended):
        expect(talk).to_be_enabled(**WAIT)
        page.keyboard.press("Space")
        expect(status).to_contain_text(outcome, **WAIT)
        expect(talk).to_be_focused()

    expect(talk).to_be_enabled(**WAIT)
    page.keyboard.down("Enter")
    expect(page.get_by_role("log").locator(".live")).not_to_be_empty(**WAIT)
    expect(talk).to_be_enabled(**WAIT)
    page.keyboard.down("Enter")  # still held, so it repeats
    assert (talk.inner_text(), len(sockets)) == ("Stop", 3)


RESAMPLE = """async ([rate, hertz]) => {
  const { Resampler, toFrame } = await import("./resampler.js");
  const tone = Float32Array.from({ length: rate }, (_, index) => 0.5 * Math.sin(2 * Math.PI * hertz * index / rate));
  const resampler = new Resampler(rate), output = [];
  for (let start = 0, size = 1; start < rate; start += size, size = size * 7 % 2053) {
    output.push(...resampler.push(tone.subarray(start, start + size)));
  }
  return Array.from(new Uint8Array(toFrame([2, -2, ...output]))).join();
}"""


def test_the_resampler_keeps_speech_and_lets_nothing_fold_into_it(server, page):
    page.goto(server.url)
    for rate, hertz in [(48_000, 7000), (44_100, 440), (44_100, 7000), (16_000, 3000), (8000, 3000), (44_100, 8100)]:
        frame = bytes(map(int, page.evaluate(RESAMPLE, [rate, hertz]).split(",")))
        samples = np.frombuffer(frame, "<i2")
        clipped, heard = samples[:2], samples[2:] / 32768
        wanted = 0.5 * np.sin(2 * np.pi * hertz * np.arange(len(heard)) / 16_000) * (hertz < 8000)
        assert clipped.tolist() == [32767, -32768]
        assert 15_850 < len(heard) <= 16_000
        assert np.abs(heard - wanted)[200:].max() < 0.0005, (rate, hertz)
