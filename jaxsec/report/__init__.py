"""The one Report type, and its JSON, HTML and terminal forms."""

from jaxsec.report.report import Report

__all__ = ["Report"]
