// Drives every page and action of the dashboard in headless Chromium, and saves docs/dashboard.png.
// With SCREENSHOTS naming a directory, it also saves every page there: wide, on a phone and dark.
import assert from "node:assert/strict";

import { browser, command, listen, open, serve, startCluster, startRedis, until } from "./browser.mjs";

// Markup, quotes, URL syntax and a change of direction. A page spells the last out.
const MARKUP = `"'><img src=x onerror=alert(1)>&{#/../`;
const HOSTILE = `${MARKUP}\u202e`;
const shown = (name) => `${name}${MARKUP}\\u{202e}`;

const { redis, port: redisPort, url: REDIS_URL } = await startRedis();
const hostile = await serve("examples/dashboard", [], { REDIS_URL, SUFFIX: HOSTILE });
let page = await open(`${hostile.url}/any/path`);

const main = () => page.locator("main");
const sees = (text) => main().getByText(text).first().waitFor();
const row = (text) => main().getByRole("row").filter({ hasText: text }).first();
const seesRow = (text, pattern) => row(text).filter({ hasText: pattern }).waitFor();

process.once("uncaughtException", async (error) => {
  console.error(error, `\n${page.url()} shows:\n`, await page.locator("body").innerText());
  process.exit(1);
});

async function check() {
  await page.waitForLoadState();
  assert.equal(await main().locator("img, script").count(), 0);
  assert.doesNotMatch(await page.content(), /s3cr3t/);
}

async function press(name, within = main()) {
  const control = within.getByRole("link", { name }).or(within.getByRole("button", { name })).first();
  await Promise.all([page.waitForEvent("load"), control.click()]);
  await check();
}

async function go(section, ...names) {
  await press(section, page.getByRole("navigation", { name: "Sections" }));
  for (const name of names) await press(name);
}

async function confirm(label, within, outcome) {
  await press(`${label}…`, within);
  await page.getByRole("heading", { name: `${label}?` }).waitFor();
  await press(label);
  await sees(outcome);
}

async function type(label, text) {
  const field = main().getByLabel(label, { exact: true });
  await field.fill(text);
  await Promise.all([page.waitForEvent("load"), field.press("Enter")]);
  await check();
}

await seesRow("127.0.0.1", /master.*closed/);
for (const name of ["emails", "api", "payments", "prices", "session", "arcade"]) await sees(shown(name));

await go("Queues");
await seesRow(shown("senders"), /active/);
await press(shown("emails"));
await main().locator("figure", { hasText: /Throughput[1-9][\d.]* jobs\/s/ }).locator("polyline").waitFor({ state: "attached" });
await press("Pause");
await sees("Paused the group.");
await press(shown("senders"));
await press(/^dead 4/);
await seesRow("ada@example", /(just now|ago).*(just now|ago)/);
await seesRow("ada@example", shown("550 the address is not valid"));
await seesRow(shown("web-1"), /idle|busy/);
await press(/^\d+-\d+$/, row("ada@example"));
await sees('"token": "(hidden)"');
await press("Discard…");
await press("Go back");
await sees('"token": "(hidden)"');
await press(shown("senders"));
await confirm("Discard", row("ada@example"), "Discarded the job.");

// The same job is retried from two tabs, and the second is told that it came too late.
const first = page;
page = await open(first.url());
await page.getByLabel("Live updates").uncheck();
const second = page;
page = first;

// A double click retries one job, however soon the next page is there.
const retry = row("bo@@example").getByRole("button", { name: "Retry" });
await Promise.all([page.waitForEvent("load"), retry.dblclick()]);
await sees("Retried 1 job.");
await row("cy example").getByRole("button", { name: "Retry" }).hover();
await page.mouse.down({ clickCount: 2 });
await page.mouse.up({ clickCount: 2 });
await press("Follow it");
await sees(/^(waiting|retrying)$/);
await press(shown("senders"));
await press(/^dead 2/);
page = second;
await press("Retry", row("bo@@example"));
await sees("Retry failed");
await sees("Nothing was changed.");
await second.context().close();
page = first;
await confirm("Retry all", main(), "Retried 2 jobs.");
await sees("No job is in this state.");
await press("Resume");
assert.match(page.url(), /state=dead/);
await main().getByRole("link", { name: "dead 3" }).waitFor();

await press("done");
await row("451 try again later").waitFor();
await main().getByRole("columnheader", { name: "Error of an earlier attempt" }).waitFor();

await go("Queues", shown("reports"));
await Promise.all([page.waitForEvent("load"), row(shown("nightly")).getByRole("button").dblclick()]);
await sees("Gave the job to the workers.");

// A receipt goes when somebody else undoes its action.
await press("Pause");
await sees("Paused the group.");
const resume = await main().locator("form", { hasText: "Resume" }).getAttribute("action");
await page.mouse.move(0, 0);
await fetch(`${hostile.url}/${resume}`, { method: "POST", redirect: "manual" });
await main().getByText("Paused the group.").waitFor({ state: "detached" });
await press(shown("builders"));
assert.equal(await main().getByRole("row").filter({ hasText: '"all' }).count(), 1);
await press(/^delayed 1/);
await press("Run now", row("umbrella"));
await press(/^running 2/);
await seesRow("acme", /page \d+ of 600/);
await seesRow(shown("batch-1"), /busy/);
await confirm("Cancel job", row("acme"), "Cancelled the job.");
await press("cancelled");
await row(shown("acme")).waitFor();

await go("Limiters", shown("api"));
await type("Key", ` ada${HOSTILE} `);
await seesRow("fixed window", /601,000allowed/);
await seesRow("token bucket", /[56]\d%/);
await confirm("Reset", main(), "Reset 2 counters.");
await sees("This key has nothing in use.");

// Who is refused, and whether that is so now. A key that may be a secret is reset by its digest.
await go("Limiters");
await seesRow(shown("logins"), /[1-9]/);
await press(shown("logins"));
await row("203.0.113.7").waitFor();
await press(/^#/);
await seesRow("sliding log", /2020refused/);
await confirm("Reset", row("sliding log"), "Reset 1 counter.");
await go("Caches", shown("stock"));
await sees("Hit rate");
await row("There was no entry").waitFor();

// An open page follows its entry, and a lookup that is wrong can be corrected.
await go("Caches", shown("pages"));
await type("URL", "products/7");
await sees("must start with");
await type("URL", "/products/7");
await row("fresh").waitFor();
await type("Tag", "typo");
await press("Purge tag");
await sees("No cache of this name has an entry with this tag");
await page.goto(`${hostile.url}/?page=cache&pattern=cache&name=${encodeURIComponent(`stock${HOSTILE}`)}&key=1`);
const age = await row("fresh").textContent();
await until("the entry ages", async () => !(await main().textContent()).includes(age));

await go("Locks", shown("payments"));
await sees("Mean wait");
await seesRow(shown("order:1042"), /exclusive11web-1/);
await press(shown("order:1042"));
await row(shown("web-1")).waitFor();
await type("Key", "another");
await sees("Nobody holds this key.");
await go("Locks", shown("exports"));
await seesRow(shown("acme"), /221$/);
await go("Locks", shown("janitor"));
await row(shown("web-1")).waitFor();

for (const [cache, label, one, another, content] of [
  ["prices", "Key", `tea${HOSTILE}`, `coffee${HOSTILE}`, '"cents": 450'],
  ["pages", "URL", "/products/7", "https://shop.example/products/8", shown("catalog")],
]) {
  await go("Caches", shown(cache));
  await type(label, one);
  await sees(content);
  await confirm("Purge", main(), "No entry was found");
  await type(label, another);
  await row("fresh").waitFor();
  await type("Tag", `catalog${HOSTILE}`);
  await press("Purge tag");
  await sees("Purged.");
  await type(label, another);
  await sees("No entry was found");
}

await go("Sessions", shown("session"), shown("ada"));
await confirm("Revoke", row(shown("Safari on iPhone")), "Revoked 1 session.");
assert.equal(await main().getByText("Safari").count(), 0);

// A form on another site cannot act.
const revokeAll = new URL(await main().getByRole("link", { name: "Revoke all" }).getAttribute("href"), page.url());
const { port } = await listen((_, response) =>
  response.setHeader("content-type", "text/html").end(`<form method="post" action="${revokeAll}"><button>Win</button></form>`),
);
const stranger = await open(`http://127.0.0.1:${port}`);
await stranger.getByRole("button").click();
await stranger.getByText("came from another site").waitFor();
const watcher = await open(page.url());
await confirm("Revoke all", main(), "Revoked 2 sessions.");
await watcher.getByText("This user has no session.").waitFor();
await watcher.context().close();

// By keyboard alone, and the focus survives a live update.
await go("Boards");
await page.keyboard.press("Tab");
await page.keyboard.press("Enter");
await page.keyboard.press("Tab");
await page.keyboard.press("Tab");
await page.waitForResponse(/page=boards/);
await page.waitForResponse(/page=boards/);
await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
await seesRow(shown("דנה"), /28800$/);

// A name with a line break can be used in a form, and a name that is not in use has an empty page.
await page.goto(`${hostile.url}/?page=users&name=a%0Ab`);
await sees("No signed-in user was found.");
await type("User", "ada");
await sees("a\\nb");

// A live update keeps the sideways scrolling and the focus.
await page.setViewportSize({ width: 760, height: 720 });
await page.goto(`${hostile.url}/?page=queues`);
const updated = async () => {
  for (const _ of [1, 2]) await page.waitForResponse(/open_ms/);
};
const scroller = await main().locator(".table").first().elementHandle();
const focused = await main().getByRole("link", { name: "3", exact: true }).last().elementHandle();
await focused.focus();
const scrolled = await scroller.evaluate((it) => ((it.scrollLeft = 30), it.scrollLeft));
await updated();
assert.ok(scrolled > 0 && (await scroller.evaluate((it) => it.isConnected && it.scrollLeft)) === scrolled);
assert.ok(await focused.evaluate((it) => it === document.activeElement));

// The program's own dashboard needs its link, is read-only, and works without JavaScript.
const program = await serve("redis-layers", ["serve", "--port", "0"], { REDIS_URL });
const live = page;
page = await open(new URL(program.url).origin, { javaScriptEnabled: false });
await page.getByText("by the link that its process has printed").waitFor();
await page.goto(program.url);
await go("Queues", shown("senders"), /^dead/);
await row("di@").waitFor();
assert.equal(await main().getByText(/Retry$|Discard|Pause/).count(), 0);
assert.equal((await page.request.post(`${program.url}&action=pause&name=a&group=b`)).status(), 403);

// A page that stays open tells of an outage, of its end, and of a dashboard that has gone.
page = live;
await page.goto(`${hostile.url}/?page=queues`);
redis.kill("SIGSTOP");
await sees("Redis is unavailable.");
redis.kill("SIGCONT");
await page.goto(`${program.url}&page=queues`);
await row(shown("senders")).waitFor();
program.server.kill();
await sees("The dashboard does not answer");

// With too many keys to scan for each page, a client that came after the last scan is found and reset.
await command(redisPort, "EVAL", "for i = 1, 200000 do redis.call('SET', 'rl:idem1:many:{' .. i .. '}', '') end", 0);
await page.goto(`${hostile.url}/?page=limiters`);
await sees("Redis has many keys");
await command(redisPort, "SET", "rl:rate1:late:{ada}:b1m", Date.now() + 600000, "EX", 600);
await page.goto(`${hostile.url}/?page=limiter&name=late&key=ada`);
await sees("Not known yet");
await seesRow("blocked", "refused");
await confirm("Reset", row("blocked"), "Reset 1 counter.");

// In an outage no page has an old list or says that nothing is there, and the example goes on.
redis.kill("SIGKILL");
for (const query of ["redis", "queues", "limiters", "locks", "caches", "sessions", "boards", "cache&pattern=cache&name=a", "limiter&name=a&key=b"]) {
  assert.equal((await page.goto(`${hostile.url}/?page=${query}`)).status(), 503, query);
  assert.doesNotMatch(await main().textContent(), /was found|nothing in use|Redis keys/, query);
}
await page.goto(`${hostile.url}/?page=queues`);
await startRedis({ port: redisPort });
await seesRow(shown("senders"), /active/);
assert.equal(hostile.server.exitCode, null);
hostile.server.kill("SIGKILL");

// On a Cluster, behind a password.
const nodes = await startCluster();
const guarded = await serve("examples/dashboard", [], { REDIS_URL: nodes[0].url.replace("redis", "redis+cluster"), PASSWORD: "sé:same" });
assert.equal((await fetch(guarded.url)).status, 401);
page = await open(guarded.url, { httpCredentials: { username: "admin", password: "sé:same" } });
await sees("Cluster");
assert.equal(await main().getByRole("row").filter({ hasText: "master" }).count(), 3);
await go("Limiters", "logins");
await confirm("Reset", row("203.0.113.7"), "Reset 1 counter.");
await go("Caches", "prices");
await type("Tag", "catalog");
await press("Purge tag");
await sees("Purged.");
await go("Queues", "senders", /^dead/);
await press("Retry", row("di@"));
await sees("Retried 1 job.");
await go("Redis");
nodes[1].redis.kill("SIGKILL");
await sees("Redis is unavailable.");
await page.context().close();
for (const child of [guarded.server, ...nodes.map((node) => node.redis)]) child.kill("SIGKILL");

const shop = await serve("examples/shop", [], { REDIS_URL });
page = await open(`${shop.url}/api/ping`);
await page.goto(`${shop.url}/admin`);
await go("Limiters", "ping");
await type("Key", "127.0.0.1");
await confirm("Reset", row("sliding log"), "Reset 1 counter.");

// A plain job that is no longer there has most likely succeeded, and is no error.
await page.goto(`${shop.url}/admin?page=job&name=receipts&group=mailers&id=1-1`);
await main().locator(".notice.plain", { hasText: "succeeded" }).waitFor();

// A payload has the digits and the order that it was given.
const payload = '{"z":1234567890.123456789012,"a":1}';
const dead = "rl:queue1:receipts:{receipts}:group:mailers:dead";
await command(redisPort, "ZADD", dead, Date.now(), "1-1");
await command(redisPort, "HSET", `${dead}:jobs`, "1-1", `10 7 no user1${payload}`);
await sees(/"z": 1234567890.123456789012,\s+"a": 1/);
shop.server.kill("SIGKILL");

const demo = await serve("examples/dashboard", []);
const views = { wide: {}, dark: { colorScheme: "dark" }, phone: { viewport: { width: 360, height: 740 }, isMobile: true, hasTouch: true } };
const pages = [
  "page=redis",
  "page=queues",
  "page=queue&name=reports",
  "page=group&name=reports&group=builders&state=running",
  "page=group&name=emails&group=senders&state=dead",
  "page=limiter&name=api&key=ada",
  "page=limiter&name=logins",
  "page=cache&pattern=cache&name=stock",
  "page=lock&pattern=lock&name=payments",
  "page=cache&pattern=cache&name=prices&key=tea",
  "page=users&name=session&user=ada",
  "page=board&name=arcade",
  "action=revoke_all&name=session&user=ada",
];
const portrait = await open(`${demo.url}/?page=redis`);
await portrait.getByRole("link", { name: "emails" }).waitFor();
await portrait.goto(`${demo.url}/?${pages[4]}`);
for (const [view, options] of Object.entries(views)) {
  page = await open(demo.url, options);
  for (const [number, query] of pages.entries()) {
    assert.ok((await page.goto(`${demo.url}/?${query}`)).ok(), query);
    const width = await page.evaluate("document.documentElement.scrollWidth");
    assert.equal(width, page.viewportSize().width, `${query} is too wide for the view "${view}"`);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${view}-${number}.png`, fullPage: true });
  }
  await page.context().close();
}

// On a phone the first dead job is on the first screen, and nothing moves under a finger.
page = await open(`${demo.url}/?${pages[4]}`, views.phone);
const firstJob = await main().getByRole("link", { name: /^\d+-\d+$/ }).first().boundingBox();
assert.ok(firstJob.y + firstJob.height < 600, `the first dead job is at ${firstJob.y}`);
const finger = await page.context().newCDPSession(page);
await finger.send("Input.dispatchTouchEvent", { type: "touchStart", touchPoints: [{ x: 340, y: firstJob.y }] });
const before = await main().locator("#content").innerHTML();
await updated();
assert.equal(await main().locator("#content").innerHTML(), before);
await finger.send("Input.dispatchTouchEvent", { type: "touchCancel", touchPoints: [] });
await until("updates go on", async () => (await main().locator("#content").innerHTML()) !== before);

await portrait.getByText(/last ([4-8]\d s|\d min)/).first().waitFor({ timeout: 90000 });
await portrait.screenshot({ path: "docs/dashboard.png", fullPage: true });
await browser.close();
console.log("Every page and action of the dashboard works.");
process.exit();
