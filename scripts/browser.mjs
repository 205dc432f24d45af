// Servers on loopback and a headless Chromium, for the scripts that `scripts/dev page` runs.
// Their arguments are the directory of the built programs, and the browser.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { connect, createServer as createTcpServer } from "node:net";
import { tmpdir } from "node:os";
import { setTimeout as pause } from "node:timers/promises";

const { chromium } = createRequire(`${process.cwd()}/target/page/`)("playwright-core");
const [programs, executablePath] = process.argv.slice(2);
export const browser = await chromium.launch({ executablePath });

const children = [];
process.on("exit", () => children.forEach((child) => child.kill("SIGKILL")));

// Gives the program and its output, once that matches `ready`.
function start(program, args, env, ready) {
  const child = spawn(program, args, { env: { PATH: process.env.PATH, LISTEN: "127.0.0.1:0", ...env }, stdio: ["ignore", "pipe", "pipe"] });
  children.push(child);
  let output = "";
  return new Promise((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => ready.test((output += text)) && resolve([child, output]));
    child.on("close", () => reject(new Error(`${program} ended before it was ready: ${output}`)));
  });
}

export async function serve(program, args, env) {
  const [server, output] = await start(`${programs}/${program}`, args, env, /Open http\S+\n/);
  return { server, url: output.match(/Open (http\S+)/)[1] };
}

export async function listen(answer) {
  const server = createServer(answer).listen(0, "127.0.0.1");
  await once(server, "listening");
  return { server, port: server.address().port };
}

export async function freePort() {
  const { server, port } = await listen();
  await once(server.close(), "close");
  return port;
}

// `port` brings back a server that was killed.
export async function startRedis({ port, options = [] } = {}) {
  port ??= await freePort();
  const args = ["--port", port, "--bind", "127.0.0.1", "--save", "", ...options];
  const [redis] = await start(process.env.REDIS_LAYERS_SERVER ?? "redis-server", args, {}, /Ready to accept/);
  return { redis, port, url: `redis://127.0.0.1:${port}` };
}

// Gives the start of Redis's reply, and fails on an error.
export async function command(port, ...words) {
  const socket = connect(port, "127.0.0.1");
  socket.write(`*${words.length}\r\n${words.map((word) => `$${Buffer.byteLength(`${word}`)}\r\n${word}\r\n`).join("")}`);
  const reply = String((await once(socket, "data"))[0]);
  socket.destroy();
  assert.doesNotMatch(reply, /^-/);
  return reply;
}

export async function until(what, holds) {
  for (const deadline = Date.now() + 60000; !(await holds()); await pause(50)) assert.ok(Date.now() < deadline, what);
}

export async function startCluster() {
  const directory = mkdtempSync(`${tmpdir()}/redis-layers-`);
  process.on("exit", () => rmSync(directory, { recursive: true, force: true }));
  const nodes = [];
  for (let index = 0; index < 3; index++) {
    const bus = await freePort();
    const options = ["--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-config-file", `${directory}/${index}.conf`];
    const node = await startRedis({ options });
    const slots = Array.from({ length: 16384 }, (_, slot) => slot).filter((slot) => Math.floor(slot / 5462) === index);
    await command(node.port, "CLUSTER", "ADDSLOTS", ...slots);
    if (nodes[0]) await command(nodes[0].port, "CLUSTER", "MEET", "127.0.0.1", node.port, bus);
    nodes.push(node);
  }
  for (const { port } of nodes) await until("the Cluster forms", async () => /cluster_state:ok/.test(await command(port, "CLUSTER", "INFO")));
  return nodes;
}

// A relay to a server, whose connections can be broken. `cut(true)` also refuses new ones.
export async function startRelay(url) {
  const sockets = new Set();
  let isCut = false;
  const relay = createTcpServer((client) => {
    if (isCut) return client.destroy();
    const server = connect(new URL(url).port, "127.0.0.1");
    for (const [from, to] of [[client, server], [server, client]]) {
      sockets.add(from.on("error", () => {}).on("close", () => sockets.delete(from) && to.destroy()));
      from.pipe(to);
    }
  }).listen(0, "127.0.0.1");
  await once(relay, "listening");
  const cut = (stays) => {
    isCut = stays;
    if (stays) sockets.forEach((socket) => socket.destroy());
  };
  return { url: `http://127.0.0.1:${relay.address().port}`, cut };
}

// Any dialog, script error, breach of the content security policy or outside request fails the run.
export async function openTab(context, url) {
  const page = await context.newPage();
  page.on("pageerror", assert.ifError);
  page.on("dialog", (dialog) => assert.fail(`a dialog opened: ${dialog.message()}`));
  page.on("console", (message) => assert.doesNotMatch(message.text(), /Content.Security.Policy/i));
  page.on("request", (request) => assert.equal(new URL(request.url()).hostname, "127.0.0.1"));
  await page.goto(url);
  return page;
}

export async function open(url, options = {}) {
  return openTab(await browser.newContext({ viewport: { width: 1280, height: 720 }, ...options }), url);
}
