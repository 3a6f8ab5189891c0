"""A real Chromium, and what it can tell about a page's layout."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

_LAYOUT_FAULTS = """() => {
  const faults = [], slack = 1;
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page is wider than the window");
  for (const table of document.querySelectorAll(".scrolls"))
    if (table.scrollWidth > table.clientWidth + slack) faults.push(`cut off: ${table.ariaLabel}`);
  for (const svg of document.querySelectorAll("figure svg")) {
    if (!svg.checkVisibility()) continue;
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll("text")].map(text => {
      const box = text.getBoundingClientRect();
      const leading = text.hasAttribute("transform") ? 0 : box.height / 5;  // blank above and below letters
      const {left, right} = box, top = box.top + leading, bottom = box.bottom - leading;
      return {words: text.firstChild.data, left, right, top, bottom};
    });
    for (const text of svg.querySelectorAll("text"))
      if (parseFloat(getComputedStyle(text).fontSize) * frame.width / svg.viewBox.baseVal.width < 9)
        faults.push(`too small: ${text.firstChild.data}`);
    texts.forEach((a, index) => {
      if (Math.min(a.left - frame.left, frame.right - a.right, a.top - frame.top, frame.bottom - a.bottom)
          < -slack) faults.push(`cut off: ${a.words}`);
      for (const b of texts.slice(index + 1))
        if (Math.min(a.right - b.left, b.right - a.left, a.bottom - b.top, b.bottom - a.top) > slack)
          faults.push(`overlap: ${a.words} and ${b.words}`);
    });
  }
  return faults;
}"""


@contextmanager
def open_page(chromium):
    """Fails afterwards if a script raised, a dialog opened or the content security policy was broken."""
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(ignore_https_errors=True)  # the coordinator is its own authority
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        browser.close()
    assert not faults


def layout_faults(page, widths=(1100, 360)):
    """Text that overlaps, is cut off or is too small, in a wide window and a narrow one."""
    faults = []
    for width in widths:
        page.set_viewport_size({"width": width, "height": 900})
        faults += [f"at {width} px, {fault}" for fault in page.evaluate(_LAYOUT_FAULTS)]
    return faults
