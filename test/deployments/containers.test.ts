// The examples that need no Kubernetes, and the executable in a bare container, under podman.
import path from "node:path";
import { expect, test } from "vitest";
import { exitCodes, start } from "../support/agent.ts";
import { folder } from "../support/files.ts";
import { npuSmi } from "../support/tools.ts";
import { example } from "./support/lab.ts";
import { readExample } from "./support/manifest.ts";
import { podman } from "./support/podman.ts";
import { expectOneJob } from "./support/results.ts";

const outputsOf = (nodes) => nodes.map((node) => node.output());

test("B: SCNet, with one file copied into an image that has no Node", async () => {
  const engine = await podman();
  const executable = path.join(folder(), "trainagent");
  const built = await engine.output("create", "localhost/trainagent", "/trainagent");
  await engine.output("cp", `${built}:/trainagent`, executable);

  const nodes = [];
  for (const rank of [0, 1]) {
    const variables = [`RANK=${rank}`, "MASTER_ADDR=127.0.0.1", "MASTER_PORT=23456"];
    const container = await engine.output(
      "create",
      ...variables.map((variable) => `--env=${variable}`),
      `--volume=${example(".")}:/workspace:ro`,
      ...["--shm-size=2g", "localhost/training", "/workspace/scnet/start.sh"],
    );
    await engine.output("cp", executable, `${container}:/usr/bin/`);
    nodes.push(engine.start("start", "--attach", container));
  }

  expect(await exitCodes(nodes)).toEqual([0, 0]);
  expectOneJob(outputsOf(nodes), 2);
  expect(outputsOf(nodes).join()).not.toContain("[trainagent] warning");
});

test("D: one Ascend node, as ma-user on a terminal", async () => {
  const tools = folder({ ...npuSmi(["OK", "OK"]), docker: '#!/bin/sh\nprintf "%s\\n" "$@"' });
  const { stdout } = await start([example("ascend/shell.sh")], { env: { PATH: tools } }).done;
  const [verb, ...args] = stdout.trim().split("\n");
  const shell = (await podman()).startOnTerminal(
    verb,
    // The NPUs are stand-ins, so the arithmetic runs on the CPU.
    `--volume=${tools}/bin/npu-smi:/usr/local/bin/npu-smi:ro`,
    ...["--env=TRAINAGENT_ACCELERATOR=auto", "--env=ACCELERATE_USE_CPU=true"],
    ...args.filter((word) => !/^--(device|volume)=/.test(word)),
  );
  let prompts = 0;
  async function type(line) {
    await shell.printed("bash-[\\d.]+\\$ ", ++prompts);
    shell.child.stdin.write(`${line}\n`);
  }

  await type('echo "$(id -un) on $(tty) under $(readlink /proc/1/exe)"');
  await type('trainagent doctor; echo "doctor gave $?"');
  await type("trainagent --fault-tolerant --dotenv ascend/single.env sh ascend/finetune.sh");
  await type("exit");

  expect((await shell.done).code).toBe(0);
  expect(shell.output()).toContain("ma-user on /dev/pts/0 under /usr/local/bin/trainagent");
  expect(shell.output()).toMatch(/2 NPUs[^]*doctor gave 0/);
  expectOneJob([shell.output()], 2);
});

test("the services of the Compose file are one job", async () => {
  const engine = await podman();
  const services = Object.entries(readExample("compose/compose.yaml")[0].services);
  const names = services.map(([name]) => `--add-host=${name}:127.0.0.1`);
  const nodes = services.map(([, { image, hostname, command, shm_size }]) =>
    engine.start(
      "run",
      ...names,
      `--hostname=${hostname}`,
      `--shm-size=${shm_size}`,
      image,
      ...command,
    ),
  );

  expect(await exitCodes(nodes)).toEqual([0, 0]);
  expectOneJob(outputsOf(nodes), 2);
});

test("it reaps in silence on glibc 2.28, as nobody, with nothing writable but /dev/shm", async () => {
  const script = `/lib64/ld-2.28.so --list /usr/local/bin/trainagent >/dev/null || exit
    orphan=$(sh -c 'yes >/dev/null & echo $!')
    kill $orphan
    while [ -e /proc/$orphan ]; do :; done
    echo "reaped; $NODE_OPTIONS; $*"`;
  const container = (await podman()).start(
    ...["run", "--user=65534", "--read-only", "--read-only-tmpfs=false", "--cap-drop=all"],
    ...["--shm-size=2g", "--env=NODE_OPTIONS=--no-such-option", "trainagent-examples:0.2.0"],
    ...["--quiet", "sh", "-c", script, "sh", "--env-file", "absent"],
  );

  expect(await container.done).toMatchObject({
    code: 0,
    stdout: "reaped; --no-such-option; --env-file absent\n",
    stderr: "",
  });
});
