// Tries every card of the shop's page in headless Chromium, and saves docs/shop.png.
// `scripts/dev page` runs it with the shop's binary and the browser as arguments.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";

const { chromium } = createRequire(`${process.cwd()}/target/page/`)("playwright-core");
const [program, executablePath] = process.argv.slice(2);
const shop = spawn(program, { env: { PATH: process.env.PATH, LISTEN: "127.0.0.1:0" } });
process.on("exit", () => shop.kill());
const url = String(await once(shop.stdout, "data")).match(/http\S+/)[0];

const browser = await chromium.launch({ executablePath });
const context = await browser.newContext({ viewport: { width: 1280, height: 640 } });
const [other, page] = [await context.newPage(), await context.newPage()];
page.on("pageerror", assert.ifError);
for (const tab of [other, page]) {
  await Promise.all([tab.waitForResponse("**/news"), tab.goto(url)]);
}

const sees = (card, text, tab = page) => tab.locator(`#${card} li`, { hasText: text }).first().waitFor();
const type = (card, label, text) => page.locator(`#${card}`).getByLabel(label).fill(text);
async function press(card, name, text) {
  await page.locator(`#${card}`).getByRole("button", { name, exact: true }).click();
  await sees(card, text);
}

const markup = "<img src=x onerror=alert(1)>";
await type("account", "User", markup);
await press("account", "Log in", `logged in as ${markup}`);
await press("account", "Add to cart", "cart: tea");
await page.reload();
await sees("account", "cart: tea");
assert.equal(await page.evaluate("document.cookie"), "");
await press("account", "Log out", "not logged in");
await sees("account", "cart: empty");
await type("account", "User", "ada");
await press("account", "Log in", "logged in as ada");
await press("account", "Add to cart", "cart: tea");

await press("limit", "Ping 10 times", "10 left");
await press("limit", "Ping 10 times", ", 0 left");
await press("limit", "Ping", "429, try again in");

await press("pages", "Get product", /miss .* price 10/);
await press("pages", "Get product", /hit .* price 10/);
await press("pages", "Set price", "page purged");
await press("pages", "Get product", /miss .* price 12/);
await press("pages", "Get product", /hit .* price 12/);

await press("prices", "Get price", "#7: 70, from the database");
await press("prices", "Get price", "#7: 70, no query");
await type("prices", "Product", "4242");
await press("prices", "Get price", "#4242: unknown, no query");

await press("payments", "Pay 3 times at once", "paid, fence");
await sees("payments", "409");

await press("orders", "New order", "new key: order 1");
await press("orders", "Repeat the request", "same key: order 1");
await sees("orders", "receipt sent for order 1");

for (const [player, line] of [["ada", "1. ada: 5"], ["<b>bo</b>", "2. <b>bo</b>: 5"], ["cy", "3. cy: 5"], ["cy", "1. cy: 10"]]) {
  await type("scores", "Player", player);
  await press("scores", "Add 5 points", line);
}
await sees("scores", "1. cy: 10", other);

for (const news of [markup, "Tea is back in stock"]) {
  await type("news", "News", news);
  await press("news", "Publish", news);
  await sees("news", news, other);
}
assert.equal(await page.locator("li *").count(), 0);

await page.screenshot({ path: "docs/shop.png", fullPage: true });
await browser.close();
console.log("Every card works.");
process.exit();
