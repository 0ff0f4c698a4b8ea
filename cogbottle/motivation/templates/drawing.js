// Displays and charts, as SVG.
const byId = (id) => document.getElementById(id);

function add(parent, tag, attributes, text = "") {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function drawDisplay(svg, items) {
  svg.replaceChildren();
  add(svg, "rect", { width: 100, height: 100, fill: task.background, stroke: "#bbb", "stroke-width": 0.4 });
  for (const [across, down, fill, shape] of items) {
    const x = 100 * across, y = 100 * down, side = 100 * task.side;
    if (shape !== "square") add(svg, "text", { x, y, fill }, shape);
    else add(svg, "rect", { x: x - side / 2, y: y - side / 2, width: side, height: side, fill });
  }
}

// Axes for set sizes against values from `low` to `high`, and the marks that can be put on them.
function chart({ width, title, across, sizes, low, high }) {
  const svg = document.createElementNS(byId("stage").namespaceURI, "svg");
  const about = { viewBox: `0 0 ${width} 210`, role: "img", "aria-label": `${title}, by ${across}` };
  for (const [name, value] of Object.entries(about)) svg.setAttribute(name, value);
  byId("charts").append(svg);

  const magnitude = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = magnitude * [1, 2, 5, 10].find((n) => n * magnitude >= (high - low) / 6);
  const first = Math.floor(low / step), last = Math.ceil(high / step);
  const x = (size) => 30 + ((width - 42) * size) / Math.max(...sizes);
  const y = (value) => 175 - (150 * (value / step - first)) / (last - first);
  const label = (x, y, text, anchor = "middle") => add(svg, "text", { x, y, "text-anchor": anchor }, text);
  for (let tick = first; tick <= last; tick++) {
    const level = y(tick * step);
    add(svg, "line", { x1: 30, x2: width - 6, y1: level, y2: level, stroke: "#e6e6e6" });
    label(26, level + 4, Number((tick * step).toPrecision(6)), "end");
  }
  for (const size of sizes) label(x(size), 190, size);
  label(width / 2 + 10, 205, across);
  label(width / 2 + 10, 13, title);

  const path = (points) => points.map(([size, value]) => `${x(size)},${y(value)}`).join(" ");
  return {
    band: (points) => add(svg, "polygon", { points: path(points), fill: "#8c8c8c", opacity: 0.25 }),
    dashed: (points, stroke) =>
      add(svg, "polyline", { points: path(points), stroke, fill: "none", "stroke-width": 1.5, "stroke-dasharray": "4 3" }),
    dots(points, colour) {
      add(svg, "polyline", { points: path(points), stroke: colour, fill: "none", "stroke-width": 2 });
      for (const [size, value] of points) add(svg, "circle", { cx: x(size), cy: y(value), r: 3.5, fill: colour });
    },
  };
}

function drawTable(rows) {
  rows.forEach((cells, index) => {
    const row = add(byId("table"), "tr", {});
    for (const cell of cells) add(row, index ? "td" : "th", {}, cell);
  });
}
