"""Nemotron 3.5, and any other cache-aware RNN-T of its class, on NeMo."""

from kencorpus.errors import require_extra

require_extra("nemo", "nemo", "torch")
