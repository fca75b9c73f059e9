// Builds elements and spells figures. Text only ever becomes a text node.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

// h("td.number", {title: "..."}, child, ...); the attributes are optional.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function put(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

const STATUSES = {
  SUCCEEDED: ["good", "✓", "Succeeded"],
  SUCCEEDED_WITH_ERRORS: ["warn", "!", "Succeeded with errors"],
  RUNNING: ["live", "▸", "Running"],
  FAILED: ["bad", "✕", "Failed"],
  POST_ETL_FAILED: ["bad", "✕", "Post-ETL failed"],
  ABANDONED: ["bad", "✕", "Abandoned"],
  CANCELLED: ["warn", "■", "Cancelled"],
  IGNORED: ["warn", "!", "Error ignored"],
  SKIPPED: ["idle", "–", "Skipped"],
  ROLLED_BACK: ["idle", "↶", "Rolled back"],
};
const look = (status) => STATUSES[status] ?? ["idle", "?", status];
const tone = (status) => look(status)[0];
const wording = (status) => look(status)[2];
const mark = (status) =>
  h(
    `span.mark.${tone(status)}`,
    { role: "img", "aria-label": wording(status), title: wording(status) },
    look(status)[1],
  );
const troubled = (step) => step.status === "FAILED" || step.status === "IGNORED";
const worst = (steps) =>
  ["FAILED", "RUNNING", "IGNORED", "ROLLED_BACK", "SUCCEEDED", "SKIPPED"].find((status) =>
    steps.some((step) => step.status === status),
  );

const number = new Intl.NumberFormat("en").format;
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);
const two = (n) => String(n).padStart(2, "0");

function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)} m ${two(whole % 60)} s`;
  if (whole < 172800) return `${Math.floor(whole / 3600)} h ${two(Math.floor(whole / 60) % 60)} m`;
  return `${Math.floor(whole / 86400)} days`;
}

function moment(text) {
  if (!text) return "";
  const at = new Date(text);
  return `${at.getFullYear()}-${two(at.getMonth() + 1)}-${two(at.getDate())} ${two(at.getHours())}:${two(at.getMinutes())}`;
}

const between = (from, to) => Math.max(new Date(to) - new Date(from), 0) / 1000;
const kind = (run) => (run.mode === "run" ? run.load_type.toLowerCase() : run.mode);

// A heading that starts with # stands over numbers.
function table(headings, ...rows) {
  const cells = headings.map((text) =>
    h(text[0] === "#" ? "th.number" : "th", { scope: "col" }, text.replace("#", "")),
  );
  return h("div.scroll", h("table", h("thead", h("tr", cells)), h("tbody", rows)));
}

const figure = (n) => h(n ? "td.number" : "td.number.faint", n == null ? "" : number(n));
const section = (id, title, tools, ...body) => h("section", { id }, h("div.heading", h("h3", title), tools), body);

function search(label, changed) {
  const oninput = (event) => changed(event.target.value.trim().toLowerCase());
  return h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
}
