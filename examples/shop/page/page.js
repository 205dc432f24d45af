const $ = selector => document.querySelector(selector);
const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
const pause = ms => new Promise(resolve => setTimeout(resolve, ms));

// What a user typed stays text, and keeps its writing direction to itself.
const typed = textContent => create("bdi", { textContent });

function line(parts, className = "") {
  const item = create("li", { className });
  item.append(...[parts].flat());
  return item;
}

function log(card, parts, className) {
  const list = $(`#${card} .log`);
  list.prepend(line(parts, className));
  list.children[5]?.remove();
}

// An unchanged state is left alone, so that screen readers do not repeat it.
function show(card, rows) {
  const [list, lines] = [$(`#${card} .state`), rows.map(parts => line(parts))];
  if (list.textContent !== lines.map(item => item.textContent).join("")) list.replaceChildren(...lines);
}

async function call(method, path, body, headers = {}) {
  if (typeof body === "object") [body, headers["content-type"]] = [JSON.stringify(body), "application/json"];
  const start = performance.now();
  const options = { method, body, headers, cache: "no-store", signal: AbortSignal.timeout(10_000) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("the shop does not answer");
  });
  const isJson = response.headers.get("content-type")?.includes("json");
  const data = await (isJson ? response.json() : response.text());
  const { status } = response;
  if (!response.ok) throw Object.assign(new Error(`${data.detail ?? (data || response.statusText)} (${status})`), { status, data });
  return { data, headers: response.headers, ms: Math.round(performance.now() - start) };
}

// Turns one expected error status into a value.
const unless = (status, value) => error => error.status === status ? value : Promise.reject(error);
const reporting = (card, work) => work.catch(error => log(card, error.message, "bad"));

// Gives each of a card's forms its action, which gets the input and the button's value.
function forms(card, ...actions) {
  document.querySelectorAll(`#${card} form`).forEach((form, index) => form.onsubmit = event => {
    event.preventDefault();
    const input = form.querySelector("input");
    const value = input?.type === "number" ? input.valueAsNumber : input?.value.trim();
    reporting(card, actions[index](value, event.submitter.value));
  });
}

// What a tab remembers across a reload.
function remembered(key, value) {
  try {
    if (value === undefined) return JSON.parse(sessionStorage.getItem(key));
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    return null;
  }
}

function hear({ news, missed, account }) {
  if (news) log("news", typed(news));
  if (missed) log("news", "some news was lost on the way", "bad");
  if (account) refresh("account");
}
const tabs = self.BroadcastChannel && new BroadcastChannel("shop");
if (tabs) tabs.onmessage = ({ data }) => hear(data);

let followSession;
function listenInThisTab() {
  const streams = eventStreams(hear);
  followSession = streams.followSession;
  (document.onvisibilitychange = () => streams.turn(!document.hidden))();
}
try {
  const worker = new SharedWorker("/events.js");
  followSession = () => worker.port.postMessage("follow the session");
  worker.onerror = listenInThisTab;
} catch {
  listenInThisTab();
}

async function showQuota() {
  const { remaining, retry_after } = (await call("GET", "/api/quota")).data;
  Object.assign($("#limit meter"), { value: remaining, hidden: false });
  $("#limit .state span").textContent = remaining ? `${remaining} left` : `none left, try again in ${retry_after} s`;
}
forms("limit", async (_, count) => {
  for (let sent = 0; sent < count; sent++) {
    const answer = await call("GET", "/api/ping").catch(unless(429, null));
    if (!answer) return log("limit", "refused: too many requests (429)", "bad");
    const { remaining } = answer.data;
    log("limit", remaining === null ? "allowed uncounted, since Redis is down" : `allowed, ${remaining} left`, "good");
  }
});

forms("pages", async id => {
  const { data, headers, ms } = await call("GET", `/products/${id}`);
  const isHit = /;\s*hit/.test(headers.get("cache-status"));
  log("pages", `#${id}: ${isHit ? "hit" : "miss"} in ${ms} ms, price ${data.price}`, isHit ? "good" : "");
}, async price => {
  if (!$("#product").reportValidity()) return;
  const id = $("#product").valueAsNumber;
  const { data } = await call("PUT", `/products/${id}`, { price });
  log("pages", `#${id}: price ${price} saved, ${data.purged ? "page purged" : "and the page is purged once Redis is back"}`);
});

forms("prices", async id => {
  const { data } = await call("GET", `/prices/${id}`);
  const source = data.asked_database ? "from the database" : "no query";
  log("prices", `#${id}: ${data.price ?? "no such product"}, ${source}`, data.asked_database ? "" : "good");
});

// An answer that a later one has overtaken must not show the account as it was.
let accountReadings = 0;
let isAccountKnown = false;
async function showAccount() {
  const reading = ++accountReadings;
  const me = await call("GET", "/me").catch(unless(401, null));
  const items = (await call("GET", "/cart")).data.flatMap(item => [", ", typed(item)]).slice(1);
  if (reading !== accountReadings) return;
  isAccountKnown = true;
  show("account", [me ? ["logged in as ", typed(me.data.user)] : "not logged in", items.length ? ["cart: ", ...items] : "cart: empty"]);
  if (me) followSession();
}
async function changeAccount(...request) {
  await call(...request);
  tabs?.postMessage({ account: true });
  await showAccount();
}
forms("account",
  (user, button) => button === "out" ? changeAccount("POST", "/logout") : changeAccount("POST", "/login", { user }),
  item => changeAccount("PUT", `/cart/${encodeURIComponent(item)}`));

let orderKey = remembered("order");
const awaitingReceipt = new Set();
forms("orders", async (_, button) => {
  if (button === "new") remembered("order", orderKey = crypto.getRandomValues(new Uint32Array(4)).join("-"));
  if (!orderKey) return log("orders", "there is no request to repeat yet");
  const { data, headers } = await call("POST", "/orders", { product: 1 }, { "idempotency-key": orderKey });
  if (headers.has("idempotent-replayed")) return log("orders", `replayed: still order ${data.order_id}`, "good");
  log("orders", `new order ${data.order_id}`);
  $("#payments input").value = data.order_id;
  awaitingReceipt.add(data.order_id);
});
async function showReceipts() {
  for (const order of awaitingReceipt) {
    if (!(await call("GET", `/orders/${order}`)).data.has_receipt) continue;
    awaitingReceipt.delete(order);
    log("orders", `a worker sent the receipt for order ${order}`);
  }
}

async function pay(order) {
  const answer = await call("POST", `/orders/${order}/pay`).catch(unless(409, null));
  if (!answer) log("payments", `order ${order} is locked by another payment (409)`, "bad");
  else if (answer.data.already_paid) log("payments", `order ${order} was paid already, so nothing was charged`);
  else log("payments", `order ${order} paid, fence ${answer.data.fence}`, "good");
}
forms("payments", (order, count) => Promise.all(Array.from({ length: count }, () => reporting("payments", pay(order)))));

const reports = new Map((remembered("reports") ?? []).map(report => [report.id, report]));
const rememberReports = () => remembered("reports", [...reports.values()]);
async function followReport({ id, customer, urgent }) {
  // Only the state is announced, and not each step.
  const [state, progress] = [create("span"), create("progress", { max: 100, ariaLabel: "Progress", ariaLive: "off" })];
  const cancel = create("button", { textContent: "Cancel", onclick: () => reporting("reports", call("DELETE", `/reports/${id}`)) });
  const row = line([progress, " ", typed(customer), urgent ? " (urgent): " : ": ", state, " ", cancel]);
  $("#reports .state").prepend(row);
  for (;; await pause(250)) {
    const report = await call("GET", `/reports/${id}`).then(({ data }) => data, error => ({ state: error.status === 404 ? "gone" : "unknown" }));
    if (state.textContent !== report.state) state.textContent = report.state;
    progress.value = report.state === "done" ? 100 : report.progress ?? progress.value;
    if (["done", "dead", "cancelled", "gone"].includes(report.state)) break;
  }
  cancel.remove();
  reports.delete(id);
  rememberReports();
  // Only reports that have ended make way for others.
  row.className = "ended";
  document.querySelectorAll("#reports .ended")[5]?.remove();
}
reports.forEach(followReport);
forms("reports", async (customer, button) => {
  const urgent = button === "urgent";
  const { id } = (await call("POST", "/reports", { customer, steps: 20, urgent })).data;
  reports.set(id, { id, customer, urgent });
  rememberReports();
  followReport(reports.get(id));
});

const ranking = ({ rank, player, score }) => [`${rank}. `, typed(player), `: ${score}`];
const showScores = async () => show("scores", (await call("GET", "/scores")).data.map(ranking));
forms("scores", async player => {
  const { data } = await call("POST", `/scores/${encodeURIComponent(player)}`, { points: 5 });
  log("scores", [typed(player), ` has ${data.score} points, at rank ${data.rank}`], "good");
  await showScores();
});

forms("news", text => call("POST", "/news", text));

async function showLeader() {
  const { leader } = (await call("GET", "/leader")).data;
  show("leader", [leader ? `the copy at ${leader} leads` : "no copy leads"]);
}

// A visitor keeps its place by asking again. A later click ends the asking of an earlier one.
let saleClicks = 0;
forms("sale", async (_, button) => {
  if (button === "crowd") {
    // Without cookies, each request is a visitor of its own.
    await Promise.all(Array.from({ length: 4 }, () => fetch("/sale", { credentials: "omit", cache: "no-store" })));
    return log("sale", "four others have come");
  }
  const click = ++saleClicks;
  if (button === "leave") return call("POST", "/sale/leave").then(() => log("sale", "you have left"));
  for (let last; click === saleClicks; await pause(1000)) {
    const { data } = await call("GET", "/sale").catch(error => error.status === 429 ? error : Promise.reject(error));
    if (!data.position) return log("sale", `you are inside: ${data.offer}`, "good");
    if (data.position !== last) log("sale", `you are number ${last = data.position} in line, about ${data.estimated_wait} s to go`);
  }
});

let lastHold;
forms("seats", async (seat, button) => {
  if (button === "release") {
    if (!lastHold) return log("seats", "there is no hold to release yet");
    await call("DELETE", `/holds/${lastHold}`);
    return log("seats", "released");
  }
  const answer = await call("POST", `/seats/${encodeURIComponent(seat)}/hold`).catch(unless(409, null));
  if (!answer) return log("seats", [typed(seat), " is held already (409)"], "bad");
  lastHold = answer.data.hold;
  log("seats", [typed(seat), " is yours for 5 s"], "good");
});

let voucher;
const redeem = async () => log("codes", `redeemed: ${(await call("POST", `/codes/${voucher}/redeem`)).data.percent}% off`, "good");
forms("codes", async (_, button) => {
  if (button === "new") return log("codes", `new code ${voucher = (await call("POST", "/codes")).data.code}`);
  if (!voucher) return log("codes", "there is no code to redeem yet");
  await Promise.all(Array.from({ length: button }, () => reporting("codes", redeem())));
});

async function showOnline() {
  const users = (await call("GET", "/online")).data;
  const names = users.slice(0, 20).flatMap(user => [", ", typed(user)]).slice(1);
  show("online", [users.length ? [`${users.length} online: `, ...names] : "nobody is online"]);
}

// Each of these is read again and again. One that cannot be read says so, and keeps no old value.
const states = { limit: showQuota, account: showAccount, scores: showScores, leader: showLeader, online: showOnline };
function showUnknown(card) {
  if (card === "account") isAccountKnown = false;
  if (card !== "limit") return show(card, ["not known at the moment"]);
  $("#limit meter").hidden = true;
  $("#limit .state span").textContent = "not known at the moment";
}
const refresh = card => states[card]().catch(() => showUnknown(card));

for (;; await pause(1000)) {
  const [text, className] = await call("GET", "/healthz").then(
    () => ["Redis is up", "good"],
    error => [error.status ? "Redis is down" : "The shop does not answer", "bad"]);
  if ($("#health").textContent !== text) Object.assign($("#health"), { textContent: text, className });
  // Reading the account keeps its session alive, so it is read only until it is known.
  const due = Object.keys(states).filter(card => card !== "account" || !isAccountKnown);
  if (className === "good") await Promise.allSettled([...due.map(refresh), showReceipts()]);
  else Object.keys(states).forEach(showUnknown);
}
