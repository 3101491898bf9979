import { defineConfig } from "vitest/config";

// PyTorch takes every core, so its tests run after the others and can't starve them.
const WITH_PYTORCH = [
  "test/job/chaos.test.ts",
  "test/cluster-test/run.test.ts",
  "test/job/faults.test.ts",
  "test/scripts/launches.test.ts",
  "test/{checkpoints,stopping}/evictions.test.ts",
  "test/blame/{explain,told}.test.ts",
  "test/ranks/frameworks.test.ts",
  "test/stalls/{healthy,stalls}.test.ts",
  "test/job/setups.test.ts",
  "test/ship/demo.test.ts",
  "test/ship/monitoring.test.ts",
  "test/ship/portable.test.ts",
  "test/stopping/launchers.test.ts",
  "test/topology/training.test.ts",
];
const group = (name, groupOrder, files) => ({
  // The time-out only guards against hangs: no test measures time.
  test: { name, ...files, sequence: { groupOrder }, testTimeout: 180_000, maxWorkers: 2 },
});

export default defineConfig({
  test: {
    globalSetup: "test/support/build.ts",
    reporters: ["default", "./test/support/skip-reporter.ts"],
    projects: [
      group("agent", 0, {
        include: ["test/**/*.test.ts"],
        exclude: [...WITH_PYTORCH, "test/deployments/**"],
      }),
      group("pytorch", 1, { include: WITH_PYTORCH }),
    ],
  },
});
