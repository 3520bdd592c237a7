"""The model that a server runs: checked, loaded, and shared out among the streams in turns."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from kencorpus.audio import SAMPLE_RATE
from kencorpus.base.files import PathLike
from kencorpus.errors import InputError
from kencorpus.models.champions import is_champion, verify_champion
from kencorpus.models.devices import freeing_memory
from kencorpus.models.records import CHAMPION_FILE, locate, newest_champion, read_record

if TYPE_CHECKING:
    from kencorpus.models.nemotron.recognizer import Recognizer

BYTES_PER_SECOND = 2 * SAMPLE_RATE

_ROW_BYTES = BYTES_PER_SECOND * 80 // 1000
_UNNEEDED_BYTES = BYTES_PER_SECOND * 60 // 1000  # a step needs only the start of its last row


class ServedModel:
    """A recognizer with a thread of its own, so that the event loop never waits for it.

    A stream queues one turn at a time, and a turn is one step of the model. So the streams are served in order, however
    fast each sends and however large its frames are.
    """

    def __init__(self, recognizer: "Recognizer", language: str | None) -> None:
        self.recognizer, self.language = recognizer, language
        self.turn_bytes = (recognizer.context[1] + 1) * _ROW_BYTES
        self.first_turn_bytes = self.turn_bytes - _UNNEEDED_BYTES
        self._thread = ThreadPoolExecutor(1, "kencorpus-model")
        # The first step is slow, and is where too little memory shows. Take it before any client connects.
        self._thread.submit(recognizer.stream().feed, bytes(self.turn_bytes)).result()

    async def take_turn(self, work: Callable[[], str]) -> str:
        return await asyncio.wrap_future(self._thread.submit(work))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


@freeing_memory
def load(model: PathLike, context: str | Sequence[int] | None, prompt: str | None, device: str) -> ServedModel:
    """A champion is checked first, and runs as it was evaluated unless `context` or `prompt` says otherwise."""
    champion = _champion_at(Path(model).expanduser())
    if champion:
        verify_champion(champion).raise_on_failure()
    record = read_record(champion / CHAMPION_FILE, "champion") if champion else {}
    archive = _streaming_archive(champion or model)
    from kencorpus.models.nemotron.recognizer import Recognizer

    context, prompt = context or record.get("context"), prompt or record.get("prompt")
    return ServedModel(Recognizer(archive, context=context, prompt=prompt, device=device), record.get("language"))


def _champion_at(path: Path) -> Path | None:
    """Naming the model file inside a champion does not skip its check."""
    if path.is_file():
        folder = path.resolve().parent
        return folder if newest_champion(folder) == folder else None
    champion = newest_champion(path)
    if champion is None and is_champion(path):
        raise InputError(f"One process serves one language, but {path} can hold several. Name one of its folders.")
    return champion


def _streaming_archive(model: PathLike) -> Path:
    path = Path(model).expanduser()
    # Checking the name saves a download of gigabytes that would only be refused.
    is_whisper_on_hub = "whisper" in path.name.lower() and path.suffix != ".nemo" and not path.exists()
    if is_whisper_on_hub or not (archive := locate(model)).is_file():
        raise InputError(
            f"{model} is not a streaming model. Serve a Nemotron .nemo file, run or champion. "
            "Whisper decodes 30 seconds at a time and cannot stream, so use `kencorpus transcribe` with it."
        )
    return archive
