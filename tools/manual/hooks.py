"""MkDocs hooks that let the same Markdown serve the repository and the site.

The README becomes the front page. Other files outside docs/ that a page links to, such as the
examples, become pages too.
"""

import json
import logging
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}
LINK = re.compile(r"(?<=\]\()(?!https?:|#)[^)#\s]+")
REMOTE = re.compile(r"""<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)=["'](?:https?:)?//[^>]*""")
LANGUAGES = {".py": "python", ".sbatch": "bash"}

log = logging.getLogger("mkdocs.hooks.manual")


def in_repository(uri: str) -> str:
    return next((path for path, page in PAGES.items() if page == uri), f"docs/{uri}")


def in_site(path: str) -> str:
    return PAGES.get(path) or (path[5:] if path.startswith("docs/") else f"{path}.md")


def target_of(link: str, uri: str) -> str:
    """The path in the repository to which a page's link leads."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(in_repository(uri)), link))


def listing(path: str) -> str:
    text = (ROOT / path).read_text()
    if path.endswith(".ipynb"):
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
        parts = [f"```python\n{cell}\n```" if kind == "code" else cell for kind, cell in cells]
        return "\n\n".join(parts)
    return f"# {path}\n\n```{LANGUAGES.get(Path(path).suffix, 'text')}\n{text}```\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path, uri in PAGES.items():
        files.append(File.generated(config, uri, abs_src_path=str(ROOT / path)))
    linked = {
        target_of(link, page.src_uri)
        for page in files.documentation_pages()
        for link in LINK.findall(page.content_string)
    }
    for path in sorted(linked - PAGES.keys()):
        if not path.startswith("docs/") and (ROOT / path).is_file():
            hidden = InclusionLevel.NOT_IN_NAV
            page = File.generated(config, in_site(path), content=listing(path), inclusion=hidden)
            files.append(page)
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    uri = page.file.src_uri
    if not (ROOT / in_repository(uri)).exists():  # a listing
        page.meta["search"] = {"boost": 0.1}  # the manual's own pages come first
        return markdown
    folder = posixpath.dirname(uri) or "."
    return LINK.sub(
        lambda link: posixpath.relpath(in_site(target_of(link[0], uri)), folder), markdown
    )


def on_page_content(html: str, **_: object) -> str:
    """Mark options, or a browser may end a line between `--` and `check`."""
    return re.sub(r"(?<=<code>)--[\w-]+", r'<span class="option">\g<0></span>', html)


def on_post_page(html: str, page: Page, **_: object) -> None:
    for tag in REMOTE.findall(html):
        log.warning("%s loads something from another host: %s>", page.file.src_uri, tag)
