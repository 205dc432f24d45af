// Tries every card of the shop's page in headless Chromium, and saves docs/shop.png.
import assert from "node:assert/strict";

import { browser, command, freePort, open, openTab, serve, startRedis, startRelay, until } from "./browser.mjs";

const { redis, port, url: REDIS_URL } = await startRedis();
const LISTEN = `127.0.0.1:${await freePort()}`;
const { url } = await serve("examples/shop", [], { REDIS_URL, LISTEN });

// More tabs than a browser opens connections to one server.
const other = await open(url, { viewport: { width: 1400, height: 640 } });
let page;
for (let tabs = 1; tabs < 8; tabs++) page = await openTab(other.context(), url);

const sees = (card, text, tab = page) => tab.locator(`#${card} :is(li, .state)`, { hasText: text }).first().waitFor();
const field = (card, label) => page.locator(`#${card}`).getByLabel(label, { exact: true });
const click = (card, name) => page.locator(`#${card}`).getByRole("button", { name, exact: true }).first().click();
async function press(card, name, text) {
  await click(card, name);
  await sees(card, text);
}
async function refuses(card, label, text) {
  await field(card, label).fill(text);
  assert.equal(await field(card, label).evaluate(input => input.checkValidity()), false, `${label}: ${text}`);
}
const health = text => page.locator("#health", { hasText: text }).waitFor();

// Only an order that exists can be paid, and only a request that was made can be repeated.
await press("payments", "Pay", "order 1 paid");
await field("payments", "Order").fill("101");
await press("payments", "Pay", "there is no such order");
await press("orders", "Repeat the request", "there is no request to repeat yet");
await press("orders", "New order", "new order 101");
await press("payments", "Pay", "order 101 paid");
await sees("orders", "a worker sent the receipt for order 101");
await page.reload();
await press("orders", "Repeat the request", "replayed: still order 101");

await field("reports", "Customer").fill("a".repeat(300));
await press("reports", "Start", "that name is too long");

// No report that is under way leaves the list, at a reload or at the sixth.
await field("reports", "Customer").fill("bo");
const unfinished = page.locator("#reports .state li:not(.ended)");
const ahead = await page.request.post(`${url}/reports`, { data: { customer: "bo", steps: 10000 } });
for (let count = 0; count < 7; count++) {
  await click("reports", "Start");
  await unfinished.nth(count).waitFor();
}
await page.reload();
await unfinished.nth(6).waitFor();
for (let left = 6; left >= 0; left--) {
  await click("reports", "Cancel");
  await unfinished.nth(left).waitFor({ state: "detached" });
}
await page.request.delete(`${url}/reports/${(await ahead.json()).id}`);
await page.reload();

const markup = "<img src=x onerror=alert(1)>";
await refuses("account", "User", "  ");
await field("account", "User").fill(markup);
await press("account", "Log in", `logged in as ${markup}`);

await press("account", "Add to cart", "cart: tea");
await sees("account", "cart: tea", other);
await page.reload();
await sees("account", "cart: tea");
assert.equal(await page.evaluate("document.cookie"), "");
await press("account", "Log out", "not logged in");
await sees("account", "not logged in", other);
await field("account", "User").fill("ada");
await press("account", "Log in", "logged in as ada");
await press("account", "Add to cart", "cart: tea");

await press("limit", "Ping 10 times", "allowed, 10 left");
await press("limit", "Ping 10 times", "allowed, 0 left");
await page.reload();
await sees("limit", "none left, try again in");
assert.equal(await page.locator("#limit meter").evaluate(meter => meter.value), 0);
const seconds = Number((await page.locator("#limit .state").textContent()).match(/\d+/));
await sees("limit", new RegExp(`again in (${seconds - 2}|${seconds - 3}) s`));

await press("pages", "Get product", /miss .* price 10/);
await press("pages", "Get product", /hit .* price 10/);
redis.kill("SIGSTOP");
await health("Redis is down");
for (const card of ["limit", "leader", "scores"]) await sees(card, "not known at the moment");
assert.ok(await page.locator("#limit meter").isHidden());
const late = await openTab(page.context(), url);
await sees("account", "not known at the moment", late);
await press("pages", "Set price", "price 12 saved, and the page is purged once Redis is back");
await press("scores", "Add 5 points", "(503)");
redis.kill("SIGCONT");
await health("Redis is up");
await sees("account", "logged in as ada", late);
await late.close();
await press("pages", "Get product", /miss .* price 12/);
await press("pages", "Get product", /hit .* price 12/);
for (const price of ["-1", "1.5", "4294967296"]) await refuses("pages", "Price", price);
await field("pages", "Price").fill("14");
await press("pages", "Set price", "price 14 saved, page purged");

await press("prices", "Get price", "#7: 70, from the database");
await press("prices", "Get price", "#7: 70, no query");
await field("prices", "Product").fill("4242");
await press("prices", "Get price", "#4242: no such product, no query");

await press("orders", "New order", "new order 102");
await press("orders", "Repeat the request", "replayed: still order 102");
await press("payments", "Pay 3 times", "order 102 paid, fence");
await sees("payments", "order 102 is locked by another payment");
await press("payments", "Pay", "order 102 was paid already");

// A player outside the top ten learns the rank, and an earlier error outlasts the redraws.
await sees("scores", "(503)");
for (let player = 1; player <= 10; player++) {
  await page.request.post(`${url}/scores/player ${player}`, { data: { points: 100 - player } });
}
for (const [player, line] of [["<b>bo</b>", /<b>bo<\/b> has 5 points, at rank 1\d/], ["דנה", /דנה has 5 points, at rank 1\d/]]) {
  await field("scores", "Player").fill(player);
  await press("scores", "Add 5 points", line);
}
await sees("scores", "1. player 1: 99", other);
await sees("scores", "(503)");
assert.equal(await page.locator("#scores .log bdi").first().textContent(), "דנה");

for (const news of [markup, "Tea is back in stock"]) {
  await field("news", "News").fill(news);
  await press("news", "Publish", news);
  await sees("news", news, other);
}
assert.equal(await page.locator("li :is(img, b)").count(), 0);

await sees("online", "1 online: ada");
await press("seats", "Hold", "A7 is yours for 5 s");
await press("seats", "Hold", "A7 is held already");
await press("seats", "Release", "released");
await press("seats", "Release", "that hold is over");
await press("codes", "Issue", /new code \w{32}/);
await press("codes", "Redeem 3 times", "redeemed: 10% off");
await sees("codes", "that code is used, expired or unknown");
assert.equal(await page.locator("#codes .good").count(), 1);

// The waiting room's own page refreshes itself until the crowd is idle.
await press("sale", "Send a crowd", "four others have come");
await press("sale", "Enter", "you are number 2 in line");
await press("sale", "Leave", "you have left");
const waiting = await page.context().newPage();
await waiting.goto(`${url}/sale`);
await waiting.getByRole("heading", { name: /You are number \d in line/ }).waitFor();
await waiting.getByText("tea at half price").waitFor({ timeout: 30_000 });
await waiting.close();
await press("sale", "Enter", "you are inside");

await sees("leader", `the copy at ${LISTEN} leads`);
assert.match(await page.locator("#reports p").textContent(), /urgent/);
await press("reports", "Start", "ada: running");
await press("reports", "Urgent", "ada (urgent): waiting");
await press("reports", "Cancel", "ada (urgent): cancelled");
await sees("reports", "ada: done");
await press("reports", "Start", "ada: running");
await page.locator("#reports progress").first().evaluate(async bar => {
  while (bar.value < 30) await new Promise(requestAnimationFrame);
});
await page.screenshot({ path: "docs/shop.png", fullPage: true });

for (const link of await page.getByRole("link").all()) {
  const target = await link.getAttribute("href");
  assert.ok((await page.request.get(`${url}${target}`)).ok(), target);
}

// The contrast of each colour of text, as WCAG 2 defines it.
function luminance(colour) {
  const channels = colour.match(/\d+/g).map(value => value / 255);
  const [red, green, blue] = channels.map(value => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}
for (const colorScheme of ["light", "dark"]) {
  await page.emulateMedia({ colorScheme });
  const background = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  for (const colour of new Set(await page.locator("p, a, li, label, span").evaluateAll(all => all.map(it => getComputedStyle(it).color)))) {
    const [darker, lighter] = [colour, background].map(luminance).sort((a, b) => a - b);
    assert.ok((lighter + 0.05) / (darker + 0.05) >= 4.5, `${colour} on ${background}`);
  }
}
await page.setViewportSize({ width: 360, height: 740 });
assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360);
const heights = await page.locator("button, input").evaluateAll(all => all.map(it => it.offsetHeight));
assert.ok(Math.min(...heights) >= 44, `${heights}`);
await page.context().close();

// With or without shared workers, news that comes during a broken connection follows, also if it is the first.
for (const hasWorkers of [true, false]) {
  const relay = await startRelay(url);
  const context = await browser.newContext();
  if (!hasWorkers) await context.addInitScript("delete window.SharedWorker");
  const subscribers = async () => (await command(port, "PUBSUB", "SHARDCHANNELS")).includes("news");
  await until("earlier pages have left", async () => !(await subscribers()));
  page = await openTab(context, relay.url);
  await until("the page listens", subscribers);
  relay.cut(true);
  await health("The shop does not answer");
  await fetch(`${url}/news`, { method: "POST", body: "while away" });
  relay.cut(false);
  await sees("news", "while away");
  await press("news", "Publish", "Tea is back in stock");
  assert.equal(await page.locator("#news .log li").count(), 2);
  await press("account", "Log in", "logged in as ada");
  await fetch(`${url}/admin?action=revoke_all&name=session&user=ada`, { method: "POST", redirect: "manual" });
  await sees("account", "not logged in");
  await context.close();
}

await browser.close();
console.log("Every card works.");
process.exit();
