"use strict";

// A cell with no value sorts last in either direction.
function sortTable(table, heading) {
  const column = heading.cellIndex;
  const ascending = heading.ariaSort ? heading.ariaSort === "descending" : column === 0;
  const sign = ascending ? 1 : -1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = ascending ? "ascending" : "descending";
  const rows = [...table.tBodies[0].rows].sort((first, second) => {
    const [a, b] = [first.cells[column], second.cells[column]];
    if (column === 0) return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    return !a.dataset.value - !b.dataset.value || sign * (a.dataset.value - b.dataset.value);
  });
  table.tBodies[0].append(...rows);
}

function tile(url, caption) {
  const figure = document.createElement("figure");
  figure.append(
    Object.assign(new Image(), { src: url, alt: caption }),
    Object.assign(document.createElement("figcaption"), { textContent: caption }),
  );
  return figure;
}

function browse(root, data) {
  const [metric, method, slider] = [".metric", ".method", "input"].map((x) => root.querySelector(x));
  metric.append(...data.metrics.map((x, i) => new Option(x.title, i)));
  method.append(...data.methods.map((name, i) => new Option(name, i)));
  metric.value = data.first;
  slider.max = data.images.length - 1;

  function show() {
    const { title, higher } = data.metrics[metric.value];
    const merit = (image) => {
      const score = image.scores[metric.value][method.value];
      return score === null ? Infinity : higher ? score : -score;
    };
    const image = [...data.images].sort((a, b) => merit(a) - merit(b))[slider.value];
    const scores = image.scores[metric.value].map((x) => (x === null ? "-" : x.toFixed(3)));
    root.querySelector(".position").textContent = `${slider.valueAsNumber + 1} of ${data.images.length}: ${image.name}`;
    root.querySelector(".tiles").replaceChildren(
      ...(image.photo ? [tile(image.photo, "photo")] : []),
      tile(image.mask, "mask"),
      ...image.maps.map((url, i) => tile(url, `${data.methods[i]}: ${title} ${scores[i]}`)),
    );
  }

  const moveTo = (place) => { slider.value = place; show(); };
  metric.onchange = method.onchange = () => moveTo(0);
  slider.oninput = show;
  root.querySelector(".previous").onclick = () => moveTo(slider.valueAsNumber - 1);
  root.querySelector(".next").onclick = () => moveTo(slider.valueAsNumber + 1);
  show();
}

for (const button of document.querySelectorAll(".sortable th button")) {
  button.onclick = () => sortTable(button.closest("table"), button.closest("th"));
}
const browsers = JSON.parse(document.getElementById("browsers").textContent);
for (const root of document.querySelectorAll(".browser")) browse(root, browsers[root.dataset.section]);
