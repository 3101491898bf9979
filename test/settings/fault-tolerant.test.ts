import { expect, test } from "vitest";
import { describeProtection } from "../../agent/checkpoints/protection.ts";
import { inContainer } from "../support/container.ts";

const MINUTE = 60_000;
const container = (flags, env = {}) => inContainer([...flags, "train.py"], { env });
const settingsOf = async (flags, env?) => (await container(flags, env).readContext()).settings;

test.for([
  [[], {}, [false, false, Infinity, 0, Infinity, Infinity]],
  [["--fault-tolerant"], {}, [true, true, "auto", 3, 30 * MINUTE, 30 * MINUTE]],
  [
    ["--fault-tolerant", "--no-save-on-stop", "--save-every=off"],
    { TRAINAGENT_MAX_RESTARTS: 0, TRAINAGENT_STALL_TIMEOUT: "1m" },
    [false, true, Infinity, 0, 30 * MINUTE, MINUTE],
  ],
])("%j with %j gives %j", async ([flags, env, expected]) => {
  const settings = await settingsOf(flags, env);
  const keys = "saveOnStop autoResume saveEvery maxRestarts restartReset stallTimeout".split(" ");
  expect(keys.map((key) => settings[key].value)).toEqual(expected);
});

test.for([
  [["--fault-tolerant"], {}, "auto"],
  [["--save-every=1.5m"], {}, "90"],
  [["--save-every=off"], { TRAINAGENT_SAVE_EVERY: "5m" }, "false"],
  [[], {}, undefined],
])("%j with %j gives the hook the interval %s", async ([flags, env, expected]) => {
  expect((await container(flags, env).plan()).env.TRAINAGENT_SAVE_EVERY).toBe(expected);
});

test.for([
  [["--fault-tolerant"], []],
  [
    ["--fault-tolerant", "--no-worker-hook"],
    ["--fault-tolerant only restarts the job without the worker hook (--worker-hook)"],
  ],
  [
    ["--save-every=1m"],
    ["a Trainer resumes from the saves of --save-every only with --auto-resume"],
  ],
])("%j is warned of with %j", async ([flags, expected]) => {
  expect((await container(flags).plan()).notes.map(({ text }) => text)).toEqual(expected);
});

test("the line at the start names only what is on", async () => {
  const flags = ["--fault-tolerant", "--save-every=10m", "--max-restarts=1", "--stall-timeout=off"];
  expect(describeProtection("accelerate", await settingsOf(flags), false)).toBe(
    "--fault-tolerant protects this accelerate loop by: an extra save every 10m, " +
      "resuming from the newest whole checkpoint, 1 restart",
  );
});
