"""MkDocs hooks that give a page to each file outside `docs/` that the manual links to.

A link such as `../specs/slo.bbs` then works both in the repository and on the site. The README gets
a page too, so that its links are checked with the rest.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).parents[2]
_DOCS = _ROOT / "docs"
_LINK = re.compile(r"(?<=\]\()[^)#:\s]+(?=[)#])")
_COMMENT = re.compile(r"^<!--.*?-->$", re.MULTILINE | re.DOTALL)  # for the runner of examples
_NOT_SEARCHED = "---\nsearch: {exclude: true}\n---\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    linked = {_ROOT / "README.md"}
    for page in [*_ROOT.glob("*.md"), *_DOCS.rglob("*.md")]:
        linked |= {(page.parent / link).resolve() for link in _LINK.findall(_read(page))}
    for path in sorted(linked):
        if path.exists() and not path.is_relative_to(_DOCS):
            uri, content = _place(path).relative_to(_DOCS).as_posix(), _content(path)
            hidden = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, uri, content=content, inclusion=hidden))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.generated_by:
        return markdown
    markdown = _COMMENT.sub("", markdown)
    # In a table, GitHub needs `\|` for a bar even inside backticks, and MkDocs would show the `\`.
    markdown = re.sub(r"`[^`\n]*`", lambda code: code[0].replace("\\|", "|"), markdown)
    return _with_links_moved(markdown, _DOCS / page.file.src_uri)


def _place(path: Path) -> Path:
    """Where a file's page would be if it were under `docs/`."""
    if path.is_relative_to(_DOCS):
        return path
    name = str(path.relative_to(_ROOT)).removesuffix(".md").removeprefix(".")
    return _DOCS / "repository" / f"{name}.md"


def _with_links_moved(markdown: str, path: Path) -> str:
    def moved(link: re.Match[str]) -> str:
        target = (path.parent / link[0]).resolve()
        # A broken link stays as it is, for MkDocs to report.
        return os.path.relpath(_place(target), _place(path).parent) if target.exists() else link[0]

    return _LINK.sub(moved, markdown)


def _content(path: Path) -> str:
    if path.suffix == ".md":
        return _with_links_moved(_read(path), path)
    members = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    listings = (
        f'````{each.suffix[1:] or "text"} title="{each.name}"\n{_read(each)}````\n'
        for each in members
    )
    return "\n".join([_NOT_SEARCHED, f"# {path.relative_to(_ROOT)}\n", *listings])


def _read(path: Path) -> str:
    return path.read_text("utf-8")
