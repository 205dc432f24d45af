// Reads a live page again every few seconds, and draws its charts. Pages work without it.

const INTERVAL_MS = 2000;
const PATIENCE_MS = 10000;
const DOUBLE_CLICK_MS = 600;
const AFTER_TOUCH_MS = 5000;
const HISTORY_MS = 5 * 60 * 1000;
const SVG = "http://www.w3.org/2000/svg";

const updates = document.querySelector("#updates");
const connection = document.querySelector("#connection");
const address = new URL(location.href);
address.searchParams.delete("secret");

// What an action did is told once, and not again after a reload.
const shown = new URL(address);
for (const name of ["done", "count", "of"]) shown.searchParams.delete(name);
if (shown.searchParams.size !== new URL(location.href).searchParams.size) history.replaceState(null, "", shown);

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

// The second click of a double click can land on the next page, where another row has moved up.
addEventListener("click", (event) => {
  if (event.detail === 0 || !event.target.closest("main :is(form[method=post] button, a.danger)")) return;
  const [at, x, y] = stored("click") ?? [];
  const isSecond = Date.now() - at < DOUBLE_CLICK_MS && Math.hypot(event.clientX - x, event.clientY - y) < 12;
  if (isSecond || event.detail > 1) return event.preventDefault();
  stored("click", [Date.now(), event.clientX, event.clientY]);
});

// Rows must not move from under a pointer or a finger that is about to press, or text that is being copied.
let touchedAt = -Infinity;
let isTouched = false;
for (const type of ["touchstart", "touchend", "touchcancel"]) {
  addEventListener(type, (event) => ([touchedAt, isTouched] = [performance.now(), event.touches.length > 0]), { passive: true });
}

function isInUse(content) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && content.contains(selection.anchorNode);
  const isAimedAt = matchMedia("(hover: hover)").matches && content.querySelector("td .buttons:hover, :active");
  return isSelected || isAimedAt || isTouched || performance.now() - touchedAt < AFTER_TOUCH_MS;
}

// What makes a node the same as one in the next reading. A control never becomes that of another job.
function identity(node) {
  const target = (control) => (control?.getAttribute("action") ?? control?.getAttribute("href"))?.replace(/&once=.*/, "");
  switch (node.nodeName) {
    case "TR": return `TR ${node.firstChild?.textContent} ${target(node.querySelector("a"))}`;
    case "SECTION": return `SECTION ${node.firstChild.textContent}`;
    case "TD": return `TD ${node.dataset.label}`;
    case "A": case "FORM": return `${node.nodeName} ${target(node)}`;
    default: return `${node.nodeName} ${node.getAttribute?.("class")}`;
  }
}

// Changes only what differs, so that the focus and the scrolling stay where they are.
function update(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  const spare = new Map([...node.childNodes].map((child) => [child, identity(child)]));
  const children = [...fresh.childNodes].map((child) => {
    const wanted = identity(child);
    const [kept] = [...spare].find(([, known]) => known === wanted) ?? [];
    if (!spare.delete(kept)) return child;
    update(kept, child);
    return kept;
  });
  for (const gone of spare.keys()) gone.remove();
  children.forEach((child, at) => node.childNodes[at] === child || node.insertBefore(child, node.childNodes[at] ?? null));
}

async function refresh() {
  // A lookup that found nothing needs one scan after it was made, and not one for each update.
  const again = new URL(address);
  again.searchParams.set("open_ms", Math.min(Math.round(performance.now()), 2 ** 31));
  const response = await fetch(again, { headers: { accept: "text/html" }, signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [content, fresh] = [document, page].map((each) => each.querySelector("#content"));
  if (!fresh) throw new Error(`status ${response.status}`);
  // The page that an outage kept from loading has another title and other forms.
  if (response.ok && page.title !== document.title) return location.reload();
  // A receipt that has been undone does not come back when somebody else does the same.
  if (response.ok && !fresh.querySelector("[role=status]")) address.search = shown.search;
  fresh.querySelectorAll("figure").forEach(draw);
  const isHeld = response.ok && Boolean(isInUse(content));
  updates.classList.toggle("held", isHeld);
  if (isHeld) return;
  const focused = document.activeElement;
  update(content, fresh);
  // A row that has changed its place has lost the focus.
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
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
