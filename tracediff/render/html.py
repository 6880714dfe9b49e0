"""A document as HTML."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from tracediff.render import text
from tracediff.render.document import Block


def fragment(blocks: Sequence[Block]) -> str:
    return f"<pre>{escape(text.render(blocks))}</pre>"


def page(blocks: Sequence[Block]) -> str:
    return f'<!doctype html><meta charset="utf-8"><title>tracediff</title>{fragment(blocks)}'
