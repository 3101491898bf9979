// A made-up tree of processes, which behave as the kernel's would under the signals that a stop sends.

/**
 * Each line is `name: argv`, indented below its parent. Before the argv may stand `NAME=value`,
 * `fd/N=target`, and these words: `fork`, `saves=MS` (handles SIGTERM and exits that much later),
 * `deaf` (handles SIGTERM and goes on) and `waits` (exits once its children have).
 */
export function processTable(outline) {
  const all = [];
  /** Every signal sent, as `SIGNAL name`. */
  const signals = [];
  const read = () => {
    const living = all.filter((each) => each.isAlive());
    for (const each of living) {
      if (each.parent && !each.parent.isAlive()) each.parent = undefined;
      each.children = living.filter(({ parent }) => parent === each);
    }
    return living;
  };

  const exits = new Map();
  const add = (more) =>
    more
      .split("\n")
      .filter((each) => each.trim())
      .forEach(addLine);
  add(outline);

  function addLine(line) {
    const [name, ...words] = line.trim().split(/:? /);
    const firstArgument = words.findIndex((word) => !/^(fork|deaf|waits)$|^[\w/]+=/.test(word));
    const facts = Object.fromEntries(
      words.slice(0, firstArgument).map((word) => [...word.split("="), true]),
    );
    const depth = line.search(/\S/);
    const parent = all.findLast((each) => each.depth < depth);
    const variables = Object.entries(facts).filter(([key]) => /^[A-Z]/.test(key));
    let [hasEnded, hasSigterm] = [false, false];
    const own = {
      name,
      depth,
      pid: all.length + 2,
      id: name,
      parent,
      children: [],
      argv: words.slice(firstArgument),
      env: { ...parent?.env, ...Object.fromEntries(variables) },
      isFork: "fork" in facts,
      isFrozen: false,
      link: (link) => facts[link],
      handles: (signal) => signal === "SIGTERM" && ("saves" in facts || "deaf" in facts),
      ignores: () => false,
      isWorking: () => false,
      endStatus: () => null,
      isAlive() {
        const isChildless = () => !all.some((each) => each.parent === own && each.isAlive());
        hasEnded ||= "waits" in facts && !own.isFrozen && isChildless();
        return !hasEnded;
      },
      send(signal) {
        if (!own.isAlive()) return;
        signals.push(`${signal} ${name}`);
        if (signal === "SIGSTOP" || signal === "SIGCONT") own.isFrozen = signal === "SIGSTOP";
        hasSigterm ||= signal === "SIGTERM";
        if (signal === "SIGKILL") hasEnded = true;
        if (!hasSigterm || own.isFrozen || "deaf" in facts) return;
        hasSigterm = false;
        if ("saves" in facts) setTimeout(finishSaving, facts.saves);
        else hasEnded = true;
      },
    };
    const finishSaving = () => {
      if (!hasEnded) signals.push(`saved ${name}`);
      hasEnded = true;
    };
    all.push(own);
  }
  const onExit = (each, call) => {
    exits.set(each, call);
    return () => exits.delete(each);
  };
  /** Ends a process, as its watcher sees it. */
  const end = (name, status) => {
    const each = all.find((one) => one.name === name);
    Object.assign(each, { isAlive: () => false, endStatus: () => status });
    exits.get(each)?.();
  };
  const disown = (group) => group.forEach((each) => all.splice(all.indexOf(each), 1));
  return { read, onExit, disown, end, add, signals, all };
}

export const namesOf = (processes) => processes.map(({ name }) => name);
