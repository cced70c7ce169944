"""A report's finding, main table and notes, for a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from jaxsec.errors import printable
from jaxsec.report.blocks import Table
from jaxsec.report.report import Report


def show(report: Report, console: Console) -> None:
    console.print(Text(printable(report.finding), style="bold"))
    for section in report.sections:
        if section.in_terminal and isinstance(section.content, Table):
            table = RichTable(box=box.SIMPLE)
            for name in section.content.header:
                table.add_column(Text(printable(name)))
            for row in section.content.rows:
                table.add_row(*(Text(printable(cell)) for cell in row))
            console.print(table)
    for note in report.notes:
        console.print(Text(f"- {printable(note)}", style="dim"))
