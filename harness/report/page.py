"""Executed notebooks as HTML that needs no script and no other file."""

from html import escape
from typing import Any

from nbconvert import HTMLExporter

_LEAD = "lead"
"""The tag of the cells that the index has at its top anyway."""
_CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 96rem;
       margin: 0 auto; padding: 1rem 1.5rem 4rem; overflow-wrap: break-word }
p, li { max-width: 52rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
nav a { margin-right: 1rem; display: inline-block }
img { max-width: 100%; height: auto }
.output_area:has(img) { display: inline-block; vertical-align: top; margin: 0 1rem 1rem 0 }
pre { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; white-space: nowrap;
        border-top: 1.5px solid; border-bottom: 1.5px solid }
th { border-bottom: 1px solid }
th, td { padding: .15rem .55rem }
tbody tr:nth-child(even) { background: #f4f4f4 }
"""


def bodies(notebook: Any) -> tuple[str, str]:
    """Return a notebook's text and outputs: whole, and without its lead."""
    exporter = HTMLExporter(
        template_name="basic",
        exclude_input=True,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    whole: str = exporter.from_notebook_node(notebook)[0]
    rest = [cell for cell in notebook.cells if _LEAD not in cell.metadata.get("tags", ())]
    if len(rest) == len(notebook.cells):
        return whole, whole
    notebook.cells = rest
    return whole, exporter.from_notebook_node(notebook)[0]


def page(title: str, body: str) -> bytes:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    head += f'<link rel="icon" href="data:,"><title>{escape(title)}</title><style>{_CSS}</style>'
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'.encode()


def index(title: str, lead: str, sections: dict[str, str]) -> bytes:
    links = "".join(f'<a href="#{escape(name)}-section">{escape(name)}</a>' for name in sections)
    parts = "".join(
        f'<section id="{escape(name)}-section">{body}</section>' for name, body in sections.items()
    )
    return page(title, f"<h1>{escape(title)}</h1><h2>Findings</h2>{lead}<nav>{links}</nav>{parts}")
