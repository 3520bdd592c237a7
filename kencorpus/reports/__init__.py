"""Findings, and how they are shown in a terminal, a notebook and a page."""

from kencorpus.reports.findings import Finding, Status
from kencorpus.reports.report import Report

__all__ = ["Finding", "Report", "Status"]
