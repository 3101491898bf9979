import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Meeting } from "../../agent/scripts/meeting.ts";
import { channelsOf } from "../support/channels.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const pass = (seconds) => vi.advanceTimersByTimeAsync(1000 * seconds);
const launch = (rank, more?) => ({
  script: "x.py",
  rank,
  canOnlyHang: false,
  master: "head",
  addresses: ["192.0.2.1"],
  port: "1",
  rendezvousId: null,
  ...more,
});
const meetingOn = (channel, warnings = [], isAlone = true) =>
  new Meeting(channel, 60_000, { warning: (text) => warnings.push(text) }, () => isAlone);

test.for([
  [[launch(0), launch(1)], { missing: null, needCompletion: false, otherScripts: null }],
  [[launch(0), launch(0)], { needCompletion: true }],
  [[launch(0), launch(1, { canOnlyHang: true })], { needCompletion: true }],
  [
    [launch(0), launch(1, { script: "y.py" })],
    { otherScripts: "node 1 has y.py, node 0 has x.py" },
  ],
  [[launch(0), launch(1, { rendezvousId: "7" })], { otherIds: "node 1 has 7, node 0 has none" }],
])("all nodes learn of %j that %j", async ([launches, outcome]) => {
  const outcomes = channelsOf(2).map((each, node) => meetingOn(each).attend(launches[node], true));
  await pass(1);
  expect(await Promise.all(outcomes)).toMatchObject([outcome, outcome]);
});

const at = (master, ...addresses) => ({ master, addresses });

test.for([
  [at("192.0.2.2", "192.0.2.2"), "node 1 has 192.0.2.2:1, node 0 has head:1 (192.0.2.1)"],
  [at("head", "192.0.2.2"), "node 1 has head:1 (192.0.2.2), node 0 has head:1 (192.0.2.1)"],
  [{ port: "2" }, "node 1 has head:2 (192.0.2.1), node 0 has head:1 (192.0.2.1)"],
  [at("alias", "192.0.2.1", "fd00::1"), undefined],
  [at("localhost"), undefined],
  [{ port: "2", canOnlyHang: true }, undefined],
])("where node 1's master is %j, all nodes are warned: %s", async ([own, difference]) => {
  const warnings = [];
  const launches = [launch(0), launch(1, own)];
  channelsOf(2).forEach((each, node) => meetingOn(each, warnings).attend(launches[node], true));
  await pass(1);
  const warning = expect.stringContaining(`may never meet: ${difference}\n`);
  expect(warnings).toEqual(difference ? [warning, warning] : []);
});

test.for([0, 1])("node %i is waited for, also while its attempt has not begun", async (late) => {
  const channels = channelsOf(2);
  const warnings = [];
  const first = meetingOn(channels[1 - late], warnings).attend(launch(0), false);
  await pass(20);
  const meeting = meetingOn(channels[late]);
  await pass(20);
  const second = meeting.attend(launch(0), false);
  await pass(1);
  expect([(await first).missing, (await second).missing]).toEqual([null, null]);
  expect(warnings).toEqual([expect.stringMatching(`launch 1 has waited .* for node ${late}`)]);
});

test.for([
  ["its command ends", true],
  ["the time is up", false],
])("the wait for a node ends when %s", async ([, willNeverCome]) => {
  const [own, other] = channelsOf(2).map((each) => meetingOn(each));
  const outcome = own.attend(launch(0), false);
  if (willNeverCome) other.close();
  await pass(willNeverCome ? 1 : 70);
  expect(await outcome).toMatchObject({ missing: "node 1", willNeverCome });
});

test.for([
  [{ port: "1" }, { port: "2" }],
  [{ rendezvousId: "a" }, { rendezvousId: "b" }],
])("%j and %j are paired rightly, although each node starts another first", async ([a, b]) => {
  const [zero, one] = channelsOf(2).map((each) => meetingOn(each, [], false));
  // The two number the nodes in opposite orders, so a wrong pair would have one rank twice.
  const outcomes = [zero.attend(launch(0, a), true), one.attend(launch(0, b), true)];
  await pass(20);
  outcomes.push(zero.attend(launch(1, b), true), one.attend(launch(1, a), true));
  await pass(6);
  for (const each of await Promise.all(outcomes))
    expect(each).toMatchObject({ missing: null, needCompletion: false, otherIds: null });
});

test.for([
  [true, 1],
  [false, 40],
])("other ids are certain only if each launch is alone: %s", async ([isAlone, seconds]) => {
  const outcomes = channelsOf(2).map((each, node) =>
    meetingOn(each, [], isAlone || node === 0).attend(
      launch(node, { rendezvousId: `${node}` }),
      true,
    ),
  );
  await pass(seconds);
  for (const each of await Promise.all(outcomes))
    expect(each).toMatchObject({ otherIds: expect.any(String), isCertain: isAlone });
});
