"""The examples in docs/."""

import re
import shlex

from support.nodes import ROOT, run


def run_example(page, channel):
    """Runs the page's Python blocks, which check their own results, with a pika channel named `channel`."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert any("assert " in block for block in blocks)
    exec(compile("\n".join(blocks), page, "exec"), {"channel": channel})


def run_shell_example(page, node, replacements):
    """Runs the page's first shell block, with `warrenctl` aimed at the node."""
    block = re.search(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]
    for old, new in (replacements | {"warrenctl": shlex.join(map(str, node.ctl_command()))}).items():
        assert old in block
        block = block.replace(old, new)
    done = run("sh", "-ec", block)
    assert done.returncode == 0, done.stderr
