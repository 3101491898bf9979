import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { loadLibc } from "../../agent/os/libc.ts";
import { readTcpBytes } from "../../agent/os/tcp.ts";
import { TransferMeter } from "../../agent/os/transfer-meter.ts";

const MEGABYTE = 2 ** 20;
const [OWN, NEW, ANOTHERS] = [1, 2, 3];

test.for([
  ["an upload", 1, [OWN, 2 * MEGABYTE], true],
  ["one on a new connection", 1, [NEW, MEGABYTE], true],
  ["a heartbeat", 1, [OWN, MEGABYTE + 2000], false],
  ["another process's traffic", 1, [ANOTHERS, 99 * MEGABYTE], false],
  ["the training since a look long ago", 60, [OWN, 999 * MEGABYTE], false],
])("whether %s is a transfer", ([, seconds, connection, expected]) => {
  const meter = new TransferMeter();
  meter.note(new Map([[OWN, MEGABYTE]]), 0);
  meter.note(new Map([connection]), 1000 * seconds);
  expect(meter.transfers([{ sockets: () => [OWN, NEW] }])).toBe(expected);
});

test("the kernel tells what each end of a connection has carried", async () => {
  const server = net.createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const sender = net.connect(server.address().port, "127.0.0.1");
  const [receiver] = await once(server, "connection");
  onTestFinished(() => void [sender.destroy(), receiver.destroy(), server.close()]);
  receiver.resume();
  sender.write(Buffer.alloc(MEGABYTE));

  const libc = loadLibc(process.env);
  const kibibytesOf = ({ _handle }) => readTcpBytes(libc).get(fs.fstatSync(_handle.fd).ino) >> 10;
  await expect
    .poll(() => [sender, receiver].map(kibibytesOf), { timeout: 60_000 })
    .toEqual([1024, 1024]);
});
