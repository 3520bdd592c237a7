"""One process for each device. torch's own launchers would run the caller's script again, or fail in a notebook."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import torch

from kencorpus.base.tokenizers import unzipped
from kencorpus.errors import KencorpusError
from kencorpus.models.data import TrainingData
from kencorpus.models.devices import choose_device
from kencorpus.models.nemotron.archive import Archive
from kencorpus.models.nemotron.learner import NemotronLearner
from kencorpus.models.nemotron.settings import NemotronSettings
from kencorpus.models.runs import Run
from kencorpus.models.training_loop import Trainer

_JOB_FILE = "job.pickle"


def fit_on_every_device(base: Path, data: TrainingData, settings: NemotronSettings, run: Run) -> None:
    torch.cuda.empty_cache()  # of the trial step
    folder = tempfile.TemporaryDirectory(prefix="kencorpus-")
    scratch = Path(folder.name)
    (scratch / _JOB_FILE).write_bytes(pickle.dumps((unzipped(base), data, settings, run)))
    processes = [_start(scratch, rank, settings.devices) for rank in range(settings.devices)]
    try:
        while not any(statuses := [process.poll() for process in processes]) and None in statuses:
            time.sleep(0.2)
    finally:
        # The others would wait for ever for one that failed.
        for process in processes:
            process.kill()
            process.communicate()
        folder.cleanup()
    if any(statuses):
        raise KencorpusError("A training process failed, as shown above. Run the same command again to resume.")


def _start(scratch: Path, rank: int, devices: int) -> "subprocess.Popen[bytes]":
    threads = max(1, (os.cpu_count() or 1) // devices)
    own = {"LOCAL_RANK": str(rank), "RANK": str(rank), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", __name__, str(scratch)]
    environment = {"OMP_NUM_THREADS": str(threads), **os.environ, **own}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=environment)


def _work(scratch: Path, rank: int) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    base, data, settings, run = pickle.loads((scratch / _JOB_FILE).read_bytes())
    is_gpu = choose_device(settings.device, settings.devices) != "cpu"
    if is_gpu:
        torch.cuda.set_device(rank)
    # A rendezvous through a file needs no free port.
    meeting = (scratch / "meeting").as_uri()
    torch.distributed.init_process_group("nccl" if is_gpu else "gloo", meeting, world_size=settings.devices, rank=rank)
    try:
        Trainer(NemotronLearner(Archive(base), settings), data, settings, rank).fit(run)
    except KencorpusError as error:
        sys.exit(f"Device {rank}: {error}")
    torch.distributed.destroy_process_group()


def _exit_with_parent() -> None:
    """Standard input closes when the parent dies. The run's lock is then free, so this process must stop."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    _work(Path(sys.argv[1]), int(os.environ["LOCAL_RANK"]))
