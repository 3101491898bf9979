// The one door for text on its way to a log, a peer, a report or a terminal.
import { hideSecrets } from "./secrets.ts";

declare const brand: unique symbol;

/** Only this file makes one. The free text of messages and causes has this type, so none is missed. */
export type SafeText = string & { readonly [brand]: true };

const CONTROL = /[\p{Cc}\p{Zl}\p{Zp}]/gu;
/** It stands for a raw byte, and would turn back into that on output. */
const LONE_SURROGATE = /\p{Cs}/gu;

/** One line of bounded length, with its secrets masked. */
export const safe = (text: string, limit = 300): SafeText => cut(mask(text), limit);

/** For the agent's own messages, which may have several lines. */
export const safeLines = (text: string, limit = Infinity): SafeText =>
  cut(text.split("\n").map(mask).join("\n"), limit);

const mask = (line: string): string => hideSecrets(line.replace(CONTROL, " "));

/** It comes after the mask, since half of a secret might not be recognised. */
function cut(text: string, limit: number): SafeText {
  const bounded = text.length > limit ? `${text.slice(0, limit)}...` : text;
  return bounded.replace(LONE_SURROGATE, "\ufffd") as SafeText;
}
