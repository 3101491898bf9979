// Each way to install, tried outside the checkout. test/deployments/ tries the image.
import fs from "node:fs";
import path from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { exitCodes, freePort, start } from "../support/agent.ts";
import { folder, read } from "../support/files.ts";
import { inProject, launcherEnv, needs } from "../support/machine.ts";

/** A copy, since packing builds anew and other tests are running what is in dist/. */
function freshCheckout() {
  const copy = folder();
  const filter = (file) => !/^(\.git|dist|node_modules)$/.test(path.relative(inProject(), file));
  fs.cpSync(inProject(), copy, { recursive: true, filter });
  return copy;
}

const npm = (cwd, ...args) => execa("npm", [...args, "--prefer-offline", "--no-audit"], { cwd });
const install = (prefix, ...args) => npm(prefix, "install", "-g", `--prefix=${prefix}`, ...args);

async function expectToTrain(agent) {
  const port = await freePort();
  const nodes = [0, 1].map((rank) => {
    const job = `--nodes=2 --node-rank=${rank} --master-addr=127.0.0.1 --master-port=${port}`;
    const argv = [agent, ...job.split(" "), "--skip-check=all", "train.py"];
    const cwd = folder({ "train.py": read(inProject("docker/examples/train.py")) });
    return start(argv, { cwd, env: launcherEnv("torch") });
  });
  expect(await exitCodes(nodes)).toEqual([0, 0]);
  expect(nodes[1].output()).toContain("rank 1 of 2 is done");
  // Without koffi it would warn that it can't reap.
  expect(nodes[1].output()).not.toMatch(/\[trainagent\] warning|\(node:/);
}

test("the npm tarball holds only what runs, and trains", async (context) => {
  const [checkout, prefix] = [freshCheckout(), folder()];
  fs.symlinkSync(inProject("node_modules"), path.join(checkout, "node_modules"));
  const [{ filename, files }] = JSON.parse((await npm(checkout, "pack", "--json")).stdout);
  expect(files.map((file) => file.path).filter((name) => !name.startsWith("README"))).toEqual([
    "LICENSE",
    "dist/trainagent.cjs",
    "dist/trainagent.cjs.licenses.txt",
    "package.json",
  ]);

  await install(prefix, path.join(checkout, filename));
  const installed = path.join(prefix, "lib/node_modules/trainagent/node_modules");
  expect(fs.readdirSync(installed)).toEqual(["@koromix", "koffi"]);
  needs(context, "pytorch");
  await expectToTrain(path.join(prefix, "bin/trainagent"));
});

test("npm builds it from a git URL, and it trains", async (context) => {
  needs(context, "pytorch");
  const [repository, prefix] = [freshCheckout(), folder()];
  const git = (...args) => execa("git", args, { cwd: repository });
  await git("init");
  await git("add", ".");
  await git("-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "test");

  await install(prefix, "--install-links", `git+file://${repository}`);
  await expectToTrain(path.join(prefix, "bin/trainagent"));
});

test("the executable's licences cover Node, the addon and the bundled packages", (context) => {
  needs(context, "executable");
  const licenses = read(inProject("dist/trainagent.licenses.txt"));
  // execa brings get-stream. esbuild only builds.
  for (const name of ["trainagent", "Node.js", "koffi", "execa", "get-stream", "ws", "yargs"]) {
    expect(licenses).toContain(`==== ${name} `);
  }
  expect(licenses).not.toContain("==== esbuild ");
});
