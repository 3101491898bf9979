import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    dir: import.meta.dirname,
    globalSetup: "test/deployments/support/set-up.ts",
    reporters: ["verbose", "./test/support/skip-reporter.ts"],
    // The time-outs only guard against hangs.
    testTimeout: 420_000,
    hookTimeout: 60_000,
    // Pods spend much of their time waiting for DNS.
    maxWorkers: 4,
  },
});
