"""A report as one self-contained page."""

from typing import TYPE_CHECKING

import jinja2

from jaxsec.report.charts import draw

if TYPE_CHECKING:
    from jaxsec.report.report import Report


def render(report: "Report") -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxsec.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(report=report, draw=draw)
