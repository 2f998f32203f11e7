"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const chooser = document.getElementById("class");
const pictures = all(".gallery figure");

// Show the chosen class and kinds of box, and the pictures that still have a mistake, worst first.
function filter() {
  const chosen = chooser.value;
  const kinds = all(".kinds input:checked").map((box) => box.value);
  let shown = 0;
  for (const picture of pictures) {
    let mistakes = 0;
    for (const mark of all("g", picture)) {
      const wanted = kinds.includes(mark.classList[0]) && (!chosen || mark.dataset.class === chosen);
      mark.classList.toggle("off", !wanted);
      mistakes += wanted && mark.classList[0] !== "hit";
    }
    picture.classList.toggle("off", !mistakes);
    picture.style.order = -mistakes;
    shown += mistakes > 0;
  }
  document.getElementById("shown").textContent = `Showing ${shown} of ${pictures.length} pictures`;

  const charts = all("[data-chart]");
  const charted = charts.some((chart) => chart.dataset.chart === chosen) ? chosen : "";
  for (const chart of charts) chart.classList.toggle("off", chart.dataset.chart !== charted);
  document.getElementById("charted").textContent = charted ? chooser.selectedOptions[0].text : "mean of all classes";
  for (const row of all("#classes tbody tr")) row.classList.toggle("chosen", row.dataset.class === chosen);
}

function sortBy(column, direction) {
  const body = document.querySelector("#classes tbody");
  const text = (row) => row.cells[column].textContent;
  const number = (row) => (text(row) === "-" ? -1 : parseFloat(text(row)));
  const compare = column ? (a, b) => number(a) - number(b) : (a, b) => text(a).localeCompare(text(b));
  body.append(...[...body.rows].sort((a, b) => direction * compare(a, b)));
}

document.addEventListener("change", filter);
all("#classes thead button").forEach((heading, column) => {
  let direction = -1;
  heading.addEventListener("click", () => sortBy(column, (direction *= -1)));
});
for (const row of all("#classes tbody tr")) {
  row.querySelector("button").addEventListener("click", () => {
    chooser.value = chooser.value === row.dataset.class ? "" : row.dataset.class;
    filter();
  });
}
for (const picture of pictures) {
  picture.addEventListener("keydown", (event) => event.key === "Enter" && picture.click());
  picture.addEventListener("click", () => {
    picture.classList.toggle("large");
    picture.scrollIntoView({ block: "nearest" });
  });
}
filter();
