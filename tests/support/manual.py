"""The examples in docs/."""

import re

from support.nodes import ROOT


def run_example(page, channel):
    """Runs the page's Python blocks, which check their own results, with a pika channel named `channel`."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert any("assert " in block for block in blocks)
    exec(compile("\n".join(blocks), page, "exec"), {"channel": channel})
