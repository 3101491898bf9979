import path from "node:path";
import { parseArguments } from "../../agent/cli/arguments.ts";
import { runChecks } from "../../agent/checks/index.ts";
import { examine } from "../../agent/cli/doctor.ts";
import { nodeFacts, checkInputOf } from "../../agent/prepare/preflight.ts";
import * as stages from "../../agent/prepare/context.ts";
import { folder } from "./files.ts";

export const byId = (results) => Object.fromEntries(results.map((result) => [result.id, result]));

/** Takes a made-up container, in which only these variables and files exist, through the stages. */
export function inContainer(args, { env = {}, files = {}, isDryRun = false } = {}) {
  const root = folder(files);
  const atRoot = (text) => text.replaceAll("ROOT", root);
  const { flags, argv } = parseArguments(["--root", root, ...args.map(atRoot)]);
  const variables = Object.entries(env).map(([name, value]) => [name, atRoot(String(value))]);
  const fullEnv = { PATH: path.join(root, "bin"), HOME: root, ...Object.fromEntries(variables) };
  const notes = [];
  const log = { info: (text) => notes.push(text), warning: (text) => notes.push(text) };
  const readContext = async () =>
    stages.readContext(
      await stages.readConfiguration({ flags, argv, env: fullEnv, cwd: ".", isDryRun }),
    );

  return {
    root,
    notes,
    topology: async () => stages.findTopology(await readContext(), log),
    inventory: async () => (await stages.probe(await readContext())).inventory,
    async plan() {
      const context = await readContext();
      return stages.plan(
        context,
        stages.findTopology(context, log),
        await stages.probe(context),
        "/work",
      );
    },
    readContext,
    async input() {
      return await checkInputOf(await readContext(), await this.plan());
    },
    async checks() {
      return byId(runChecks(await this.input()));
    },
    doctor: async () => byId(runChecks(await examine(await readContext(), log))),
    async facts() {
      return nodeFacts(await checkInputOf(await readContext(), await this.plan()));
    },
  };
}

export const twoNodes = { RANK: 1, WORLD_SIZE: 2, MASTER_ADDR: "head" };
