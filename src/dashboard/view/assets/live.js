// Reads a live page again every few seconds, and draws its charts. Pages work without it.

const INTERVAL_MS = 2000;
const PATIENCE_MS = 10000;
const HISTORY_MS = 5 * 60 * 1000;
const SVG = "http://www.w3.org/2000/svg";

const updates = document.querySelector("#updates");
const connection = document.querySelector("#connection");
const address = new URL(location.href);

// What an action did is told once, and not again after a reload.
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  address.searchParams.delete("count");
  history.replaceState(null, "", address);
}

// Readings last as long as the tab, so that a chart goes on after a click.
function stored(key, value) {
  try {
    if (value !== undefined) sessionStorage.setItem(key, JSON.stringify(value));
    return value ?? JSON.parse(sessionStorage.getItem(key));
  } catch {
    return value;
  }
}

const readings = new Map();

function record(figure) {
  const subject = ["name", "group"].map((name) => address.searchParams.get(name));
  const key = JSON.stringify([address.pathname, ...subject, figure.firstChild.textContent]);
  const now = Date.now();
  const earlier = (readings.get(key) ?? stored(key) ?? []).filter(([at]) => at > now - HISTORY_MS);
  // Readings that are close together would make a rate jump.
  const kept = earlier.filter(([at]) => at < now - INTERVAL_MS / 2);
  readings.set(key, stored(key, [...kept, [now, Number(figure.dataset.value)]]));
  return readings.get(key);
}

function rates(totals) {
  return totals.slice(1).map(([at, total], index) => {
    const [before, earlier] = totals[index];
    return [at, (Math.max(total - earlier, 0) * 1000) / (at - before)];
  });
}

function element(name, text) {
  return Object.assign(document.createElement(name), { textContent: text });
}

function shape(name, attributes) {
  const made = document.createElementNS(SVG, name);
  for (const [attribute, value] of Object.entries(attributes)) made.setAttribute(attribute, value);
  return made;
}

function draw(figure) {
  const values = record(figure);
  const points = "total" in figure.dataset ? rates(values) : values;
  const words = (value) =>
    `${value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 })} ${figure.dataset.unit}`;
  const svg = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true });
  if (points.length === 0) {
    return figure.append(element("strong", "…"), svg, element("small", "measuring"), element("small", ""));
  }
  const [[first], [last, latest]] = [points[0], points.at(-1)];
  const span = Math.max(last - first, 10 * INTERVAL_MS);
  const peak = Math.max(...points.map(([, value]) => value));
  const placed = points.map(([at, value]) => [100 - (100 * (last - at)) / span, 100 - (100 * value) / (peak || 1)]);
  svg.append(
    shape("polygon", { points: [[placed[0][0], 100], ...placed, [100, 100]].join(" ") }),
    shape("polyline", { points: [placed[0], ...placed].join(" ") }),
  );
  const period = span < 90000 ? `${Math.round(span / 1000)} s` : `${Math.round(span / 60000)} min`;
  figure.append(element("strong", words(latest)), svg, element("small", `last ${period}`), element("small", `peak ${words(peak)}`));
}

const targetOf = (control) => control.getAttribute("href") ?? control.form?.getAttribute("action");

// Rows must not move from under a pointer that is about to click, or text that is being copied.
function isInUse(content) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && content.contains(selection.anchorNode);
  const isAimedAt = matchMedia("(hover: hover)").matches && content.querySelector("td .buttons:hover, :active");
  return isSelected || isAimedAt;
}

function replace(content, fresh) {
  const focused = content.contains(document.activeElement) && targetOf(document.activeElement);
  content.replaceWith(fresh);
  if (focused) {
    const same = [...fresh.querySelectorAll("a, button")].find((control) => targetOf(control) === focused);
    (same ?? document.querySelector("#main")).focus({ preventScroll: true });
  }
}

async function refresh() {
  const response = await fetch(address, { headers: { accept: "text/html" }, signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [content, fresh] = [document, page].map((each) => each.querySelector("#content"));
  if (!fresh) throw new Error(`status ${response.status}`);
  // The page that an outage kept from loading has another title and other forms.
  if (response.ok && page.title !== document.title) return location.reload();
  fresh.querySelectorAll("figure").forEach(draw);
  if (!isInUse(content)) replace(content, fresh);
}

async function keepFresh(checkbox) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
    if (document.hidden || !checkbox.checked) continue;
    const problem = await refresh().then(
      () => "",
      (error) => `The dashboard does not answer (${error.message}), so this page is out of date.`,
    );
    if (connection.textContent !== problem) connection.textContent = problem;
  }
}

document.querySelectorAll("figure").forEach(draw);
if (updates) {
  const checkbox = updates.querySelector("input");
  checkbox.checked = stored("updates") ?? true;
  checkbox.addEventListener("change", () => stored("updates", checkbox.checked));
  updates.hidden = false;
  keepFresh(checkbox);
}
