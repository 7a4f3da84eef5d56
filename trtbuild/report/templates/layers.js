"use strict";
// The layer table. Only the rows in view exist, and a model's names only ever become text nodes.
const ROW_HEIGHT = 30, ROWS_DRAWN = 28, ROWS_ABOVE = 6, MOST_LINKS = 30;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("layer-data").textContent);
const [search, operator, viewport, rows] = ["search", "operator", "viewport", "rows"].map(byId);

const tensors = data.tensors.map(([name, type, constant]) => (
  { name, type: data.strings[type], constant, maker: null, readers: [] }
));
const nodes = data.nodes.map(([name, op, inputs, outputs, parameters, attributes, depth, parent]) => ({
  name, parameters, depth,
  op: data.strings[op],
  attributes: data.strings[attributes],
  parent: data.strings[parent],
  inputs: inputs.map((index) => tensors[index]),
  outputs: outputs.map((index) => tensors[index]),
}));
for (const index of data.inputs) tensors[index].isInput = true;
for (const index of data.outputs) tensors[index].isOutput = true;
for (const node of nodes) {
  for (const tensor of new Set(node.inputs)) tensor.readers.push(node);
  for (const tensor of node.outputs) tensor.maker = node;
}
let shown = nodes, chosen = null;

function visible(text) {
  const spelt = (mark) => "\\u" + mark.charCodeAt(0).toString(16).padStart(4, "0");
  return text.replace(/[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g, spelt);
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return made;
}

function row(node, position) {
  const made = element(
    "div", node === chosen ? "layer chosen" : "layer",
    element("span", "", "\u21b3 ".repeat(node.depth) + node.op),
    element("span", "name", node.name),
    element("span", "name muted", node.outputs.map((tensor) => tensor.type).join("; ")),
    element("span", "number", node.parameters ? node.parameters.toLocaleString("en") : ""),
  );
  made.style.top = `${position * ROW_HEIGHT}px`;
  made.onclick = () => choose(node);
  return made;
}

function draw() {
  const first = Math.max(0, Math.floor(viewport.scrollTop / ROW_HEIGHT) - ROWS_ABOVE);
  rows.replaceChildren(...shown.slice(first, first + ROWS_DRAWN).map((node, at) => row(node, first + at)));
}

function matches(node, words) {
  node.words ??= [
    node.op, node.name, node.attributes, ...node.inputs.map((tensor) => tensor.name),
    ...node.outputs.map((tensor) => `${tensor.name} ${tensor.type}`),
  ].join(" ").toLowerCase();
  return words.every((word) => node.words.includes(word));
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean), op = operator.value;
  shown = nodes.filter((node) => (!op || node.op === op) && (!words.length || matches(node, words)));
  byId("found").textContent = `${shown.length.toLocaleString("en")} of ${nodes.length.toLocaleString("en")}`;
  rows.style.height = `${shown.length * ROW_HEIGHT}px`;
  viewport.scrollTop = 0;
  draw();
}

function links(word, linked) {
  const parts = linked.slice(0, MOST_LINKS).flatMap((node, at) => {
    const button = element("button", "", `${node.op} ${node.name}`);
    button.onclick = () => choose(node);
    return [at ? ", " : `${word} `, button];
  });
  return linked.length > MOST_LINKS ? [...parts, ` and ${linked.length - MOST_LINKS} more`] : parts;
}

function described(tensor, connections) {
  return element(
    "div", "",
    element("div", "name", `${tensor.name} `, element("span", "muted", tensor.type)),
    element("div", "muted small", ...connections),
  );
}

function source(tensor) {
  if (tensor.maker) return links("from", [tensor.maker]);
  return [tensor.constant ? "a constant" : tensor.isInput ? "an input of the model" : "an input of the subgraph"];
}

function targets(tensor) {
  return [tensor.isOutput ? "an output of the model " : "", ...links("to", tensor.readers)];
}

function choose(node) {
  if (!shown.includes(node)) {
    search.value = operator.value = "";
    filter();
  }
  chosen = node;
  const top = shown.indexOf(node) * ROW_HEIGHT;
  viewport.scrollTop = Math.min(top, Math.max(viewport.scrollTop, top + ROW_HEIGHT - viewport.clientHeight));
  draw();
  const entries = [
    [node.op, [element("strong", "name", node.name)]],
    ["Inside", node.parent ? [element("span", "name", node.parent)] : []],
    ["Attributes", node.attributes ? [element("span", "name", node.attributes)] : []],
    ["Inputs", node.inputs.map((tensor) => described(tensor, source(tensor)))],
    ["Outputs", node.outputs.map((tensor) => described(tensor, targets(tensor)))],
  ].filter(([, content]) => content.length);
  const terms = entries.flatMap(([label, content]) => [element("dt", "", label), element("dd", "", ...content)]);
  byId("detail").replaceChildren(element("dl", "", ...terms));
}

function step(event) {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const next = move && shown[shown.indexOf(chosen) + move];
  if (next) {
    event.preventDefault();
    choose(next);
  }
}

const counts = new Map();
for (const node of nodes) counts.set(node.op, (counts.get(node.op) ?? 0) + 1);
for (const [op, count] of [...counts].sort((a, b) => b[1] - a[1])) {
  operator.add(new Option(`${visible(op)} (${count})`, op));
}
search.oninput = operator.onchange = filter;
viewport.onscroll = draw;
viewport.onkeydown = step;
filter();
