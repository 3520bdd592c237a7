"""The page in a real Chromium, with a WAV file as its microphone."""

import json
import re
import threading
from urllib.parse import urlsplit

import numpy as np
import pytest
import soundfile
import soxr
from playwright.sync_api import expect

from kencorpus.models.nemotron.recognizer import Stream
from kencorpus.models.serving import serve
from tests.extras.browser import chromium
from tests.extras.models.nemotron import speech
from tests.extras.models.serving.client import PATIENCE, health, token
from tests.extras.models.serving.relay import Relay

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


def test_a_missing_or_expired_token_is_explained_and_a_new_link_fixes_it(server, page):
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


@pytest.fixture
def relay(server):
    with Relay(urlsplit(server.url).port) as running:
        yield running


def test_a_socket_that_recovers_in_time_is_kept(relay, page):
    status = page.get_by_role("status")
    start_talking(relay, page)
    relay.blocked = {"up", "down"}
    expect(status).to_contain_text("not answering. Wait", **WAIT)
    relay.blocked = set()
    expect(status).to_contain_text("Listening", **WAIT)
    assert stop_talking(page)


@pytest.mark.parametrize(("blocked", "is_stopped"), [({"up", "down"}, True), ({"up"}, False), ({"down"}, False)])
def test_a_socket_that_passes_no_bytes_is_given_up_in_ten_seconds(relay, page, blocked, is_stopped):
    status = page.get_by_role("status")
    page.clock.install()
    start_talking(relay, page)
    relay.blocked = blocked
    assert health(relay.url)["ready"]
    expect(status).to_contain_text("not answering", timeout=9_000)
    if is_stopped:
        page.get_by_role("button", name="Stop").tap()
        expect(page.get_by_role("button", name="Stop waiting")).to_be_enabled()
    page.clock.run_for(7_000)
    expect(status).to_have_text(re.compile("stopped answering.*Press Start"), timeout=500)
    expect(page.get_by_role("button", name="Start")).to_be_enabled()
    page.get_by_role("button", name="Copy").tap()
    assert page.evaluate("navigator.clipboard.readText()").strip() == page.get_by_role("log").inner_text().strip() != ""

    relay.blocked = set()
    page.get_by_role("button", name="Start").tap()
    expect(page.get_by_role("log").locator("p").nth(1)).to_contain_text(re.compile(r"\w"), **WAIT)


@pytest.mark.parametrize("path", ["/stream", "/capture.js"])
def test_a_request_that_hangs_at_the_start_is_given_up(relay, page, path):
    page.clock.install()
    page.goto(relay.link())
    relay.path, relay.blocked = path, {"up"}
    page.get_by_role("button", name="Start").tap()
    expect(page.get_by_role("status")).to_contain_text("Listening" if path == "/stream" else "Opening", **WAIT)
    page.clock.run_for(10_000)
    expect(page.get_by_role("status")).to_contain_text("stopped answering")
    expect(page.get_by_role("button", name="Start")).to_be_enabled()


def test_the_user_may_take_any_time_to_allow_the_microphone(server, page):
    page.clock.install()
    page.add_init_script("navigator.mediaDevices.getUserMedia = () => new Promise(() => console.log('asking'))")
    page.goto(server.link())
    with page.expect_console_message():
        page.get_by_role("button", name="Start").tap()
    page.clock.run_for(120_000)
    expect(page.get_by_role("status")).to_contain_text("If the browser asks")


@pytest.mark.parametrize("is_patient", [True, False])
def test_a_slow_model_is_awaited_for_as_long_as_the_user_likes(server, page, running, monkeypatch, is_patient):
    monkeypatch.setattr("kencorpus.models.serving.session._HEARTBEAT_SECONDS", 0.02)
    status = page.get_by_role("status")
    page.clock.install()
    with page.expect_websocket() as opening:
        start_talking(server, page)
    running.clear()
    page.get_by_role("button", name="Stop").tap()
    for _ in range(35 if is_patient else 4):
        opening.value.wait_for_event("framereceived")
        page.clock.run_for(2_000)
    expect(status).to_contain_text("slow to finish", **WAIT)
    if is_patient:
        running.set()
        expect(status).to_have_text("Done.", **WAIT)
    else:
        # Only the page's clock has run on, so the browser would count a second tap as part of a double tap.
        page.get_by_role("button", name="Stop waiting").click()
        expect(status).to_contain_text("Press Start to continue")
    expect(page.get_by_role("button", name="Start")).to_be_enabled(**WAIT)


def test_each_problem_with_the_microphone_gives_a_next_step(server, page):
    page.goto(server.link())
    page.evaluate("void (window.realMicrophone = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices))")
    steps = {
        "NotFoundError": "No microphone was found. Connect one, then press Start.",
        "NotAllowedError": "Allow it in the browser's settings",
        "NotReadableError": "Close any other program",
        "AbortError": "The microphone failed (odd). Reload the page.",
    }
    for name, step in steps.items():
        page.evaluate(
            f"void (navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException('odd', '{name}')))"
        )
        page.get_by_role("button", name="Start").tap()
        expect(page.get_by_role("status")).to_contain_text(step, **WAIT)
    page.evaluate(
        "void (navigator.mediaDevices.getUserMedia = async (asked) => (window.media = await realMicrophone(asked)))"
    )
    page.get_by_role("button", name="Start").tap()
    expect(page.get_by_role("status")).to_contain_text("Listening", **WAIT)
    page.evaluate("media.getAudioTracks()[0].dispatchEvent(new Event('ended'))")
    expect(page.get_by_role("status")).to_contain_text("disconnected. Connect it again, then press Start.", **WAIT)


def test_each_refusal_by_the_server_gives_a_next_step(server, relay, page, limit, monkeypatch):
    def press_start_and_see(words):
        page.get_by_role("button", name="Start").tap()
        expect(page.get_by_role("status")).to_contain_text(words, **WAIT)

    start_talking(relay, page)
    relay.disconnect()
    expect(page.get_by_role("status")).to_have_text(re.compile("connection was lost.*Press Start"), **WAIT)
    with monkeypatch.context() as patch:
        patch.setattr(Stream, "feed", lambda stream, audio: 1 / 0)
        press_start_and_see("its log gives the cause. Start again.")
        patch.setattr(server.service, "model", None)
        press_start_and_see("still loading. Start again in a minute.")
        patch.setattr(server.service.origins, "allow", lambda *_: False)
        press_start_and_see("Ask its owner")
    limit(max_session_seconds=0.5)
    press_start_and_see("at most 0.5 s. Start again to continue.")


def test_a_server_that_stops_gives_a_next_step(tiny_nemo, page):
    status = page.get_by_role("status")
    with serve(tiny_nemo, port=0) as own:
        start_talking(own, page)
    expect(status).to_have_text("The server was stopped. When it is running again, press Start.", **WAIT)
    page.get_by_role("button", name="Start").tap()
    expect(status).to_have_text("The server cannot be reached. When it is running again, press Start.", **WAIT)


def test_the_text_is_kept_after_a_reload_and_clear_can_be_undone(server, page):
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
