// Sorts a table by the heading that was clicked. A number's exact value is its cell's title.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const numeric = heading.classList.contains("number");
    const current = heading.getAttribute("aria-sort");
    const descending = current ? current === "ascending" : numeric;
    for (const other of heading.parentElement.children) {
      other.removeAttribute("aria-sort");
    }
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

    const collator = new Intl.Collator(undefined, { numeric: true });
    const compare = (one, other) => {
      const [a, b] = [one.cells[heading.cellIndex], other.cells[heading.cellIndex]];
      if (numeric && (!a.title || !b.title)) {
        return Number(!a.title) - Number(!b.title); // Cells with no value go last either way.
      }
      const order = numeric ? Number(a.title) - Number(b.title) : collator.compare(a.textContent, b.textContent);
      return descending ? -order : order;
    };
    const body = heading.closest("table").tBodies[0];
    body.append(...[...body.rows].sort(compare));
  });
}
