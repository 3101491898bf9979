import { describe, expect, test } from "vitest";
import { parseArguments } from "../../agent/cli/arguments.ts";
import { readConfiguration } from "../../agent/prepare/context.ts";
import { fileWith } from "../support/files.ts";

const load = (args, env = {}, more = {}) =>
  readConfiguration({ ...parseArguments(args), env, cwd: ".", ...more });
const said = ({ notes }) => notes.map(({ text }) => text).join("\n");

test("a flag beats the environment, which beats the env file, which beats the config", async () => {
  const config = ["--config", fileWith("nodes: 4")];
  const dotenv = ["--dotenv", fileWith("TRAINAGENT_NODES=3")];
  const env = { TRAINAGENT_NODES: "2" };
  const all = await load(["--nodes", "1", ...config, ...dotenv], env);

  expect(all.settings.nodes).toMatchObject({ value: 1, source: "--nodes" });
  expect(said(all)).toContain("nodes: 1 (--nodes) wins over 2 (TRAINAGENT_NODES)");
  expect((await load([...config, ...dotenv], env)).settings.nodes.value).toBe(2);
  expect((await load([...config, ...dotenv])).settings.nodes.value).toBe(3);
  expect((await load(config)).settings.nodes).toMatchObject({
    value: 4,
    source: `nodes in ${config[1]}`,
  });
});

test("either file may name the other", async () => {
  const viaConfig = fileWith(`dotenv: ${fileWith("TRAINAGENT_NODES=3")}`);
  const viaDotenv = fileWith(`TRAINAGENT_CONFIG=${fileWith("nodes: 4")}`);
  expect((await load(["--config", viaConfig])).settings.nodes.value).toBe(3);
  expect((await load(["--dotenv", viaDotenv])).settings.nodes.value).toBe(4);
});

test.for([
  ["90", 90_000],
  ["90s", 90_000],
  ["1.5M", 90_000],
  ["1h", 3_600_000],
  [" 10m\n", 600_000],
])("the duration %j is %i ms", async ([text, milliseconds]) => {
  expect((await load([], { TRAINAGENT_GRACE: text })).settings.grace.value).toBe(milliseconds);
});

test.for([
  [["--grace", "soon"], '--grace is "soon"'],
  [["--barrier-timeout", "9999h"], "up to 576h"],
  [["--nodes", "16385"], "from 1 to 16384"],
  [["--node-rank", "-1"], '--node-rank is "-1"'],
  [["--master-addr", "head:29500"], "without a scheme or a port"],
  [["--master-addr", "fe80::1%eth0"], "a host name or an IP address"],
  [["--master-addr", "10.0.0.256"], "a host name or an IP address"],
  [["--hosts", "10.0.0.1,10.0.2"], "host names or IP addresses"],
  [["--job-id", "$(JOB)"], /--job-id is "\$\(JOB\)", which was not expanded\n.*define JOB earlier/],
  [["--config", "${HOME}/a.yaml"], "not expanded"],
  [["--nodes", "2", "--nodes", "3"], "given twice"],
  [["--dotenv", "/no/such/file"], "cannot read /no/such/file (--dotenv): no such file"],
])("%j is refused", async ([args, message]) => {
  await expect(load(args)).rejects.toThrow(message);
});

test("a path to check may hold a space", async () => {
  const { settings } = await load(["--check-path", "/my run", "--check-path", "/a, out /b"]);
  expect(settings.checkPath.value).toEqual(["/my run", "/a", "out", "/b"]);
});

test("Kubernetes' service links are neither settings nor typos", async () => {
  const links = {
    TRAINAGENT_MASTER_PORT: "tcp://192.0.2.5:80",
    TRAINAGENT_SERVICE_HOST: "192.0.2.5",
    TRAINAGENT_PORT_80_TCP_PROTO: "tcp",
  };
  const loaded = await load([], { ...links, TRAINAGENT_NODE: "2" });
  expect(loaded.settings.masterPort).toBeUndefined();
  expect(said(loaded)).toMatch(
    /^TRAINAGENT_NODE is not a setting.*did you mean TRAINAGENT_NODES\?$/,
  );
});

test("any other variable that was left unexpanded gets a warning, but a prompt does not", async () => {
  const loaded = await load([], { NCCL_SOCKET_IFNAME: "$(NIC)", PS1: "$(pwd) ${USER}" });
  expect(said(loaded)).toMatch(/^NCCL_SOCKET_IFNAME holds an unexpanded \$\(NIC\)\n.*$/);
});

test("bad settings and a bad topology are told together, without the gaps that they leave", async () => {
  const env = { TRAINAGENT_NODES: "two", TRAINAGENT_GRACE: "soon", RANK: "x", MASTER_ADDR: "head" };
  await expect(load([], env)).rejects.toThrow(
    /^TRAINAGENT_NODES is "two"\n.*\nTRAINAGENT_GRACE is "soon"\n.*\nRANK is "x"\n.*$/,
  );
});

describe.each([
  ["--config", "# note\nnode_rank: '1'\n\nHold: yes\nlog-dir: /日志\n"],
  [
    "--dotenv",
    "# note\nexport TRAINAGENT_NODE_RANK='1'\n\nTRAINAGENT_HOLD = yes\nTRAINAGENT_LOG_DIR=/日志\n",
  ],
])("a %s file", (flag, text) => {
  test.for([
    ["plain", text],
    ["a leading ---", `---\n${text}`],
    ["no-break spaces", text.replace(/(?<=[:=]) /g, "\u00a0")],
    [
      "UTF-8 under a GBK comment",
      Buffer.concat([Buffer.from("23c8d5d6be0a", "hex"), Buffer.from(text)]),
    ],
    ["CRLF", text.replaceAll("\n", "\r\n")],
    ["a BOM", `\ufeff${text}`],
    ["UTF-16", Buffer.from(`\ufeff${text}`, "utf16le")],
    ["big-endian UTF-16", Buffer.from(`\ufeff${text}`, "utf16le").swap16()],
  ])("reads the same as %s", async ([, content]) => {
    expect((await load([flag, fileWith(content)])).settings).toMatchObject({
      nodeRank: { value: 1 },
      hold: { value: true },
      logDir: { value: "/日志" },
    });
  });

  test("gets a warning when empty, and is refused over 1 MB", async () => {
    expect(said(await load([flag, fileWith("# nothing\n")]))).toContain("holds no");
    await expect(load([flag, "/dev/zero"])).rejects.toThrow("larger than 1 MB");
  });
});

test.for([
  ["hold: yes\nnodez: 2\ngrase: 1", /line 2 is not a setting; did you mean nodes[^]*line 3.*grace/],
  ["# note\nnodes: two", /nodes in \S+, line 2 is "two"/],
  ["nodes: 1\n---\nnodes: 2", "2 YAML documents"],
  ["a: &a [*a]", "aliases that expand"],
  ["nodes: 2\nnodes: 3", "line 2"],
  ["nodes:2", "not one YAML mapping"],
  ["nodes: {count: 2}", "is nested"],
  ["node-rank: 0\nnode_rank: 1", "given twice"],
])("the config %j is refused", async ([text, message]) => {
  await expect(load(["--config", fileWith(text)])).rejects.toThrow(message);
});

describe("an env file", () => {
  test("adds to the environment without replacing it, and keeps its values out of the log", async () => {
    const loaded = await load(["--dotenv", fileWith('A=hunter2\nB="two\nlines"\n')], {
      A: "container",
    });
    expect(loaded.env).toEqual({ A: "container", B: "two\nlines" });
    expect(said(loaded)).toMatch(/^A in \S+ is not used/);
    expect(said(loaded)).not.toContain("hunter2");
  });

  test.for([
    ["A=job#3", "job#3"],
    ["A=1 # one", "1"],
    ["A= # none", ""],
    ["A='a # b' # c", "a # b"],
    ["A=it's", "it's"],
    ['declare -x A="{\\"k\\": 1}"', '{"k": 1}'],
    ['declare -x OLDPWD\ndeclare -x A="a\\$b \\`c\\` \\\\n"', "a$b `c` \\n"],
    ['A="1\\n2"', "1\n2"],
    ["A=1\nA=2", "2"],
    ["A=#f", "#f"],
  ])("reads %j as %j", async ([text, value]) => {
    expect((await load(["--dotenv", fileWith(text)])).env).toEqual({ A: value });
  });

  test.for([
    ['A="1\n2"\nTRAINAGENT_NODES 2\n', "line 3: not a NAME=value line"],
    ['A=1\nB="open\nC="x"', "line 2: the value of B does not end with its quote"],
    ["A=1\nB C='\nD=2\n'", "line 2: not a NAME=value line"],
    ["export NNODES=2 RANK=1", "line 1: several variables"],
    ["RANK=0\n\nRANK=1", "line 3 differs from line 1"],
    ["\nTRAINAGENT_NODES=two", 'line 2 is "two"'],
  ])("%j is refused, by its line", async ([text, message]) => {
    await expect(load(["--dotenv", fileWith(text)])).rejects.toThrow(message);
  });

  test.for(["NCCL_IB_GID_INDEX", "LORA_RANK"])("may set %s twice", async (name) => {
    expect((await load(["--dotenv", fileWith(`${name}=3\n${name}=5`)])).env).toEqual({
      [name]: "5",
    });
  });

  test.for([
    ["HOSTNAME=box\nPATH=/bin", false],
    ["HOSTNAME=box\nPATH=/bin", true],
    ["KUBERNETES_SERVICE_HOST=127.0.0.1", false],
    ["KUBERNETES_SERVICE_HOST=127.0.0.1", true],
  ])("has the same grammar after %j (print-config: %s)", async ([start, isDryRun]) => {
    const file = fileWith(`${start}\nA=1\nB = 2\n  C="3" # c\nD: 4\n`);
    const { env } = await load(["--dotenv", file], {}, { isDryRun });
    expect(env).toMatchObject({ A: "1", B: "2", C: "3", D: "4" });
  });

  test("is read as the output of env by print-config alone", async () => {
    const args = ["--dotenv", fileWith("HOSTNAME=box\nPATH=/bin\nA=#!\nimport os\n")];
    const explained = await load(args, {}, { isDryRun: true });
    expect(explained.env.A).toBe("#!\nimport os");
    expect(said(explained)).toContain("a run would refuse it");
    await expect(load(args)).rejects.toThrow("line 4: not a NAME=value line");
  });

  test("is told when it counts on expansion", async () => {
    expect(said(await load(["--dotenv", fileWith("LIBS=/opt/lib:$LIBS")]))).toContain(
      "not expanded",
    );
  });
});

test.for([
  ["[python, x.py, 1e-05, 007, no, '']", ["python", "x.py", "1e-05", "007", "no", ""]],
  [`x.py --name "a b" '' c\\ d`, ["x.py", "--name", "a b", "", "c d"]],
  ["|\n  x.py \\\n    --lr 1", ["x.py", "--lr", "1"]],
  ["x.py\u00a0--name\u00a0'a\u00a0b'", ["x.py", "--name", "a\u00a0b"]],
  ["cd /w && x.py $LR", ["/bin/sh", "-c", "cd /w && x.py $LR"]],
])("the command setting %j", async ([text, argv]) => {
  expect((await load(["--config", fileWith(`command: ${text}`)])).settings.command.value).toEqual(
    argv,
  );
});

test("a command setting is refused where a shell would hide its launcher", async () => {
  await expect(load(["--command", "x.py --out ~/run"])).rejects.toThrow(
    "put `trainagent` before it",
  );
});
