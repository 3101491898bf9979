// `npm test` runs the project `quick`, and `npm run test:all` runs all three.
// A file that is on neither list is quick, so no new file is ever left out.
import { defineConfig } from "vitest/config";

// Real processes that take long, or that mostly wait for the agent's own time limits.
const SLOW = [
  "test/job/{healthy,links,promises,restarts,soak,status,together}.test.ts",
  "test/job/reports/report.test.ts",
  "test/output/output.test.ts",
  "test/peers/barrier/{barrier,strangers}.test.ts",
  "test/peers/dns.test.ts",
  "test/probe/surroundings.test.ts",
  "test/python/{hook,lingering}.test.ts",
  "test/release/release.test.ts",
  "test/rpc/flood.test.ts",
  "test/ship/install.test.ts",
  "test/stalls/{devices,hangs}.test.ts",
  "test/stopping/saves.test.ts",
];

// PyTorch takes every core, so its tests run after the others and can't starve them.
const WITH_PYTORCH = [
  "test/blame/{explain,told}.test.ts",
  "test/{checkpoints,stopping}/evictions.test.ts",
  "test/checkpoints/{crashes,ledger,resuming}.test.ts",
  "test/cluster-test/run.test.ts",
  "test/job/{chaos,faults,setups}.test.ts",
  "test/job/reports/loss.test.ts",
  "test/launchers/direct.test.ts",
  "test/python/cpython.test.ts",
  "test/ranks/frameworks.test.ts",
  "test/scripts/launches.test.ts",
  "test/ship/{demo,monitoring,portable}.test.ts",
  "test/stalls/{healthy,stalls}.test.ts",
  "test/stopping/launchers.test.ts",
  "test/topology/training.test.ts",
];

// Both limits only guard against hangs. test/support/idle.ts says what the idle one counts.
const project = (name, groupOrder, idleLimitMs, files) => ({
  test: {
    name,
    ...files,
    sequence: { groupOrder },
    testTimeout: 180_000,
    provide: { idleLimitMs },
    maxWorkers: 2,
  },
});

export default defineConfig({
  test: {
    globalSetup: "test/support/build.ts",
    reporters: ["default", "./test/support/skip-reporter.ts"],
    projects: [
      project("quick", 0, 30_000, {
        include: ["test/**/*.test.ts"],
        exclude: [...SLOW, ...WITH_PYTORCH, "test/deployments/**"],
      }),
      project("slow", 0, 45_000, { include: SLOW }),
      project("pytorch", 1, 60_000, { include: WITH_PYTORCH }),
    ],
  },
});
