// Checks of the launcher and the PyTorch that the image holds.
import { LAUNCHERS, PROGRAMS } from "../launchers/index.ts";
import type { Launcher } from "../launchers/launcher.ts";
import { goodReading } from "../probe/accelerator.ts";
import { fail, ok, skip, warn, type CheckFunction, type Finding } from "./check.ts";

// From NVIDIA's table of minor version compatibility.
const LEAST_DRIVER_FOR_CUDA: Record<string, number> = { 11: 450, 12: 525, 13: 580 };

export const checkLauncher: CheckFunction = ({ command: { line }, settings, software, doctor }) => {
  if (!line && !doctor) return undefined;
  const { programs, python } = software;
  const asked = LAUNCHERS.find(({ name }) => name === settings.launcher?.value);
  const wanted = line
    ? (line.program[0] ?? (python ? undefined : "python3"))
    : asked?.programs[0]?.[0];
  if (wanted !== undefined && !programs.has(wanted)) {
    return fail(
      `${wanted} is not on PATH`,
      "install it in the image, or put it on PATH with --env-script (PID 1 never reads .bashrc)",
    );
  }
  if (line?.launcher.workers) return ok(`${line.launcher.name}, with ${wanted ?? python}`);
  const shown = line
    ? [line.launcher]
    : LAUNCHERS.filter((each) => programs.has(each.programs[0]?.[0] ?? ""));
  if (shown.length === 0)
    return skip(`${PROGRAMS.slice(0, -1).join(", ")} and ${PROGRAMS.at(-1)} are not on PATH`);
  const version = (each: Launcher): string =>
    software.versions.get(each.package ?? "") ?? "(version not known)";
  return ok(shown.map((each) => `${each.name} ${version(each)}`).join(", "));
};

const release = (version: string): string => version.split(".", 2).join(".");

/** This check only warns: the job may use another Python than the one whose packages were found. */
export const checkPytorch: CheckFunction = ({
  software: { versions, torchBuild },
  accelerator: { inventory },
}) => {
  const version = versions.get("torch");
  if (version === undefined) return undefined;
  const seen = `PyTorch ${version}`;
  if (inventory.kind === "ascend") return checkTorchNpu(version, versions.get("torch_npu"));
  if (inventory.kind === "cpu" || torchBuild === undefined) return ok(seen);

  const builtFor = /^\d/.test(torchBuild) ? "CUDA" : torchBuild.toUpperCase();
  const needed = inventory.kind === "nvidia" ? "CUDA" : "HIP";
  if (builtFor !== needed) {
    return warn(
      `${seen} is built for ${builtFor}, and will not see this node's devices`,
      `install the vendor's ${needed} build; a later pip install may have replaced it`,
    );
  }
  const driver = goodReading(inventory)?.driver;
  const least = LEAST_DRIVER_FOR_CUDA[Number.parseInt(torchBuild)] ?? 0;
  if (driver === undefined || Number.parseInt(driver) >= least)
    return ok(`${seen} for ${builtFor}`);
  return warn(
    `${seen} is built for CUDA ${torchBuild}, which needs driver ${least}, but the host has ${driver}`,
    "use an image for an older CUDA, or one with cuda-compat, or upgrade the driver",
  );
};

function checkTorchNpu(torch: string, plugin: string | undefined): Finding {
  const fix = `install torch_npu ${release(torch)}`;
  if (plugin === undefined)
    return warn(`PyTorch ${torch} has no torch_npu, and can't use NPUs`, fix);
  const seen = `PyTorch ${torch} with torch_npu ${plugin}`;
  return release(torch) === release(plugin)
    ? ok(seen)
    : warn(`${seen}, which is for another release and is likely to fail on import`, fix);
}
