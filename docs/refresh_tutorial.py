"""Runs the tutorial, and rewrites its printed output and its picture."""

import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path

PAGE = Path(__file__).resolve().with_name("tutorial.md")
# A block of code, and the block of its output if one follows.
STEP = re.compile(r"^(```python\n(.*?)^```\n)(?:\n```text\n.*?^```\n)?", re.M | re.S)


def with_fresh_output(text: str) -> str:
    """Runs a page's code in the current directory, and puts what each block prints after it."""
    namespace = {"__name__": "__main__"}

    def run(step: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(step[2], namespace)
        return step[1] + (f"\n```text\n{printed.getvalue()}```\n" if printed.getvalue() else "")

    return STEP.sub(run, text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        PAGE.write_text(with_fresh_output(PAGE.read_text("utf-8")), "utf-8")
        shutil.copy("tutorial.png", PAGE.parent)
