#!/usr/bin/env python3
"""Holds the public API against api.txt, reading the pages that `cargo doc --all-features` wrote.

With --accept, the changes are written to api.txt, so that each shows in its commit.
"""
import html
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "doc" / "redis_layers"
LISTING = ROOT / "api.txt"

SIGNATURE = re.compile(r'<(?:pre class="rust item-decl"|h[34] class="code-header")>(.*?)</(?:pre|h[34])>', re.S)
AUTO_TRAIT = re.compile(r"impl(<.*?>)? (!?Send|!?Sync) for ")


def signatures(markup):
    for signature in SIGNATURE.findall(markup):
        signature = re.sub(r"<summary.*?</summary>", "", signature).replace("<div", " <div")
        text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", signature)).split())
        yield text.replace("( ", "(").replace(", )", ")").replace(" ⓘ", "").rstrip(",")


def items(page):
    own = page.split('<h2 id="blanket-implementations"')[0]
    own, _, automatic = own.partition('<h2 id="synthetic-implementations"')
    own, _, traits = own.partition('<h2 id="trait-implementations"')
    # Methods that come through `Deref` are another type's, and change with the Rust version.
    own = own.split('<h2 id="deref-methods')[0]
    for line in signatures(own):
        if line.startswith("pub type "):
            # The rest of an alias's page describes another crate's type.
            yield line
            return
        # Each variant has a line of its own, so that adding one changes no other.
        yield line.split(" {")[0] if " enum " in line else line
    yield from (line for line in signatures(traits) if line.startswith(("impl", "type")) and "'__pin" not in line)
    yield from (line for line in signatures(automatic) if AUTO_TRAIT.match(line))


def current():
    lines = set()
    for name in re.findall(r'<li><a href="([^"]+)"', (PAGES / "all.html").read_text()):
        if name.endswith(".html"):
            path = re.sub(r"\w+\.(\w+)\.html", r"\1", name).replace("/", "::")
            lines.update(f"{path}: {item}" for item in items((PAGES / name).read_text()))
    return lines


def main():
    listed, now = set(LISTING.read_text().splitlines()), current()
    gone, new = sorted(listed - now), sorted(now - listed)
    unsendable = sorted(line for line in now if re.search(r" !(Send|Sync) for ", line))
    for mark, lines in (("gone", gone), ("new", new), ("not thread-safe", unsendable)):
        for line in lines:
            print(f"{mark}: {line}")
    if unsendable:
        sys.exit("Public types are Send and Sync.")
    if "--accept" in sys.argv:
        LISTING.write_text("".join(f"{line}\n" for line in sorted(now)))
    elif gone or new:
        sys.exit("To keep these changes, run scripts/api.py --accept. A break of what the manual shows needs an upgrade step.")


main()
