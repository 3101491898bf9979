/** Ends the run with what was skipped and why, and then the verdict. With FAIL_ON_SKIP, a skip fails it. */
export default class SkipReporter {
  onInit({ projects }) {
    this.isOnlyQuick = projects.every(({ name }) => name === "quick");
  }

  onTestRunEnd(modules, _errors, outcome) {
    const byReason = new Map();
    for (const test of modules.flatMap((module) => [...module.children.allTests("skipped")])) {
      const reason = test.result().note ?? (process.env.FAIL_ON_SKIP && "no reason given");
      if (reason) byReason.set(reason, [...(byReason.get(reason) ?? []), test.fullName]);
    }
    const isStrict = Boolean(process.env.FAIL_ON_SKIP);
    for (const [reason, names] of byReason) {
      const listed = isStrict ? names.map((name) => `\n  ${name}`).join("") : "";
      console.log(`Skipped ${names.length}, for lack of ${reason}${listed}`);
    }
    if (this.isOnlyQuick)
      console.log("These are the quick tests. `npm run test:all` has the rest.");
    const count = (state) =>
      modules.flatMap((module) => [...module.children.allTests(state)]).length;
    const hasPassed = outcome === "passed" && !(isStrict && byReason.size > 0);
    if (!hasPassed) process.exitCode = 1;
    const counts = ["passed", "failed", "skipped"].map((state) => `${count(state)} ${state}`);
    console.log(`\n${hasPassed ? "PASSED" : "FAILED"}: ${counts.join(", ")}`);
  }
}
