import { inProject, launcherEnv } from "../../support/machine.ts";

export const labScript = (name) => inProject("test/deployments/lab", name);
export const example = (name) => inProject("docker/examples", name);

/** Mounts for the stand-in training image. The launchers' scripts name Python by its first path. */
export function launcherMounts(name) {
  const source = launcherEnv(name).PATH.split("/bin:")[0];
  return [source, "/opt/conda"].map((target) => ({ source, target }));
}
