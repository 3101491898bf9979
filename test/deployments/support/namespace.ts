import { randomUUID } from "node:crypto";
import { execa } from "execa";
import { onTestFinished } from "vitest";
import { start } from "../../support/agent.ts";
import { labScript } from "./lab.ts";
import { manifestForLab } from "./manifest.ts";

/** Applies a shipped manifest in a namespace that lasts as long as the test. */
export async function applyExample(name, mounts) {
  const namespace = await newNamespace();
  const { manifest, claims } = manifestForLab(name, mounts);
  await namespace.apply(manifest);
  return { ...namespace, claims };
}

export async function newNamespace() {
  const namespace = `test-${randomUUID().slice(0, 8)}`;
  const argv = [labScript("cluster.sh"), "kubectl", `--namespace=${namespace}`];
  const kubectl = async (args, options?) =>
    (await execa(argv[0], [...argv.slice(1), ...args], options)).stdout;
  const waitFor = (object, ...conditions) =>
    kubectl(["wait", object, "--timeout=400s", ...conditions.map((text) => `--for=${text}`)]);

  await kubectl(["create", "namespace", namespace]);
  onTestFinished(async ({ task }) => {
    if (task.result?.state === "fail") console.log(await kubectl(["describe", "pods"]));
    await kubectl(["delete", "namespace", namespace, "--wait=false"]);
  });
  await waitFor("serviceaccount/default", "create");
  const apply = (object) => kubectl(["apply", "--filename=-"], { input: JSON.stringify(object) });

  /** The one pod with this name or label, once it has started, with its log being followed. */
  async function pod(nameOrLabel) {
    const selector = nameOrLabel.includes("=")
      ? `--selector=${nameOrLabel}`
      : `--field-selector=metadata.name=${nameOrLabel}`;
    const name = await firstListed(selector);
    const status = "{.status.containerStatuses[0]";
    await waitFor(name, `jsonpath=${status}.state.*.startedAt}`);
    const log = follow("logs", "--follow", name);
    return {
      log,
      exec: (...command) => kubectl(["exec", name, "--", ...command]),
      describe: () => kubectl(["describe", name]),
      /** Returns once the pod is gone. */
      delete: () => kubectl(["delete", name]),
      restartCount: async () => Number(await read(name, `${status}.restartCount}`)),
      async exitCode() {
        await waitFor(name, `jsonpath=${status}.state.terminated.finishedAt}`);
        await log.done;
        return Number(await read(name, `${status}.state.terminated.exitCode}`));
      },
    };
  }

  const read = (object, path) => kubectl(["get", object, `--output=jsonpath=${path}`]);
  const follow = (...args) => start([...argv, ...args], { env: { LAB_DIR: process.env.LAB_DIR } });

  async function firstListed(selector) {
    const watch = follow("get", "pods", selector, "--watch", "--output=name");
    const [, name] = await watch.printed("^(pod/.*)\n");
    watch.signal("SIGTERM");
    return name;
  }

  return { kubectl, apply, waitFor, pod, pods: (...names) => Promise.all(names.map(pod)) };
}

export const logsOf = (pods) => pods.map(({ log }) => log.output());
export const allPrinted = (pods, text) => Promise.all(pods.map(({ log }) => log.printed(text)));
export const exitCodesOf = (pods) => Promise.all(pods.map((pod) => pod.exitCode()));
