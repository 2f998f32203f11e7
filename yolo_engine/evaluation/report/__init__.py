"""One self-contained web page that shows a model's figures and its worst mistakes."""

from yolo_engine.evaluation.report.page import REPORT, write_report

__all__ = ["REPORT", "write_report"]
