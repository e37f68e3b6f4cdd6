for (const listing of document.querySelectorAll(".listing")) {
  const body = listing.querySelector("tbody");
  const scrolled = listing.querySelector(".scroll");
  const rows = [...body.rows];
  const headings = [...listing.querySelectorAll("thead th")];

  const filter = () => {
    const constants = [...listing.querySelectorAll(".constants strong")].map((each) => each.textContent);
    const words = listing.querySelector("input").value.toLowerCase().split(/,?\s+|,$/);
    const chosen = [...listing.querySelectorAll("select")].filter((select) => select.value);
    for (const row of rows) {
      const texts = [...row.cells].map((cell) => cell.textContent);
      const line = [...texts, ...constants].join(" ").toLowerCase();
      row.hidden = !(
        words.every((word) => line.includes(word)) &&
        chosen.every((select) => texts[select.dataset.column] === select.value)
      );
    }
    listing.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
    scrolled.scrollTop = 0;
  };

  const sort = (heading) => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    headings.forEach((each) => each.removeAttribute("aria-sort"));
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const number = (cell) => Number(cell.dataset.number.replace("inf", "Infinity"));
    rows.sort((...pair) => {
      const [a, b] = pair.map((row) => row.cells[heading.cellIndex]);
      // Empty cells come last in either direction.
      if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
      return sign * (a.dataset.number ? number(a) - number(b) : a.textContent.localeCompare(b.textContent));
    });
    body.append(...rows);
    scrolled.scrollTop = 0;
  };

  for (const event of ["input", "change"]) listing.addEventListener(event, filter);
  headings.forEach((heading) => heading.addEventListener("click", () => sort(heading)));
  // After a reload, a browser fills the controls in again by now.
  window.addEventListener("pageshow", filter);
}

const highlight = () => {
  const chosen = document.querySelector(".chosen:target");
  for (const line of document.querySelectorAll("[data-cell]")) {
    const isBeside = Boolean(chosen) && chosen.parentElement.contains(line);
    line.classList.toggle("faded", isBeside && line.dataset.cell !== chosen.dataset.chosen);
  }
};
for (const figure of document.querySelectorAll("figure:has(.chosen)")) {
  figure.addEventListener("click", ({ target }) => {
    const cell = target.closest("[data-cell]")?.dataset.cell;
    if (cell) location.hash = `${figure.id}-${cell}`;
  });
}
for (const event of ["hashchange", "pageshow"]) window.addEventListener(event, highlight);
