"""What `--report` adds to the CPU time of `curvi refine`, and how soon its page shows a change.

python benchmarks/review.py PREDICTIONS [IMAGES] [--copies N] [--remove-specks] [--label all]

With --copies, the page lists each case so many times, which stands in for a large cohort.
It needs Playwright, and chromium on the PATH.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from playwright.sync_api import sync_playwright

from nnunet_curvi.pipelines import refine
from nnunet_curvi.pipelines.parts import writer
from nnunet_curvi.pipelines.parts.resuming import records_in
from nnunet_curvi.report.review.images import images_file

ROUNDS = 5
REPORT_STEPS = ("write_images", "connected_lengths", "write_review_page")
SHOWN = """async () => {
    const panes = document.getElementById("panes");
    do await new Promise(requestAnimationFrame); while (panes.ariaBusy != "false");
    return performance.now() / 1000;
}"""


def time_steps() -> list[float]:
    """From now on, the list gets the CPU time of each step that only `--report` takes."""
    seconds: list[float] = []

    def timed(step, *arguments):
        start = time.process_time()
        result = step(*arguments)
        seconds.append(time.process_time() - start)
        return result

    for name in REPORT_STEPS:
        setattr(writer, name, partial(timed, getattr(writer, name)))
    return seconds


def multiply_cases(page: Path, copies: int) -> None:
    records = []
    for record in filter(None, records_in(page.parent)):
        original = images_file(page.parent / record["file"])
        for copy in range(copies):
            names = {key: f"{copy}-{record[key]}" for key in ("case", "file")}
            records.append(record | names)
            if original.exists():
                script = original.read_text().replace(record["file"], names["file"], 1)
                images_file(page.parent / names["file"]).write_text(script)
    writer.write_review_page(page, records, {})


def time_page(file: Path) -> None:
    opening, working, stepping = [], [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(ROUNDS):
            page = browser.new_page(viewport={"width": 1440, "height": 860})
            tools = page.context.new_cdp_session(page)
            tools.send("Performance.enable")
            page.goto(file.as_uri(), wait_until="commit")
            page.wait_for_selector("#panes", state="attached")
            opening.append(page.evaluate(SHOWN))
            metrics = tools.send("Performance.getMetrics")["metrics"]
            working += [metric["value"] for metric in metrics if metric["name"] == "ProcessTime"]
            page.wait_for_timeout(1000)  # as a reviewer looks
            start = page.evaluate("performance.now() / 1000")
            page.keyboard.press("a")
            stepping.append(page.evaluate(SHOWN) - start)
            contents = ", ".join(page.locator(".tab").all_inner_texts())
            page.close()
    print(
        f"{contents}, {file.stat().st_size / 1e6:.1f} MB: the first change shows after "
        f"{statistics.median(opening):.2f} s ({statistics.median(working):.2f} s of the page's CPU "
        f"time), and the next {statistics.median(stepping):.2f} s after a key"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("source")
    parser.add_argument("images", nargs="?")
    parser.add_argument("--copies", type=int, default=1)
    parser.add_argument("--remove-specks", action="store_true")
    parser.add_argument("--label", action="append", dest="labels")
    options = vars(parser.parse_args())
    copies = options.pop("copies")
    import torch  # noqa: F401  # not the refinement's time

    with tempfile.TemporaryDirectory() as folder:
        steps, start = time_steps(), time.process_time()
        page = refine(output=folder, report=True, **options).report
        rest = time.process_time() - start - sum(steps)
        print(
            f"The page takes {sum(steps):.2f} s, and the rest {rest:.1f} s: {sum(steps) / rest:.1%}"
        )
        if copies > 1:
            multiply_cases(page, copies)
        time_page(page)
