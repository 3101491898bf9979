import { shellQuote } from "./text.ts";

const HIDDEN = "***";
const SECRET_VARIABLE =
  /(TOKEN|KEY|(^|_)(PASS|PWD|PAT|AUTH|AK|SK|DSN))(_|$)|SECRET|PASSW(OR)?D|CREDENTIAL|WEBHOOK|CONNECTION_STRING/i;
// Narrower than for variables: --eos_token and data.key are ordinary training options.
const SECRET_OPTION =
  /^--token$|((hf|hub|auth|access|api|wandb|github)[-_]token|(api|access|secret|wandb)[-_]?key|password|secret)$/i;
// The value is no part of the match, so that a secret inside an ordinary value is found too.
const NAME = /(?<![\w.-])([\w.-]+)(=| +(?!--))/g;
const VALUE = /^(\\?"[^"]*"|'[^']*'|[^\s;"]+)/;
/** Text may be masked twice, and the second time must leave the quote after a mask. */
const IS_HIDDEN = /^\*{3}\W*$/;

function namesSecret(name: string, gap: string): boolean {
  if (gap !== "=") return name.startsWith("--") && SECRET_OPTION.test(name);
  return (/^[A-Z\d_]+$/.test(name) ? SECRET_VARIABLE : SECRET_OPTION).test(name);
}

/** Masks URL credentials, `NAME=value` and `--option value` in free text, such as a shell line. */
export function hideSecrets(text: string): string {
  let [shown, position] = ["", 0];
  for (const { 1: name = "", 2: gap = "", index } of text.matchAll(NAME)) {
    if (index < position || !namesSecret(name, gap)) continue;
    const start = index + name.length + gap.length;
    const value = VALUE.exec(text.slice(start))?.[0];
    if (value === undefined || IS_HIDDEN.test(value)) continue;
    shown += text.slice(position, start) + HIDDEN;
    position = start + value.length;
  }
  return (shown + text.slice(position)).replace(/(?<=:\/\/)[^\s/]+@/g, `${HIDDEN}@`);
}

export function hideSecretVariable(name: string, value: string): string {
  return SECRET_VARIABLE.test(name) ? HIDDEN : hideSecrets(value);
}

export function hideSecretArguments(argv: readonly string[]): string[] {
  return argv.map((word, index) => {
    const option = /^(--[\w.-]+)=/.exec(word)?.[1];
    if (option !== undefined && namesSecret(option, "=")) return `${option}=${HIDDEN}`;
    const followsSecret = namesSecret(argv[index - 1] ?? "", " ") && !word.startsWith("--");
    return followsSecret ? HIDDEN : hideSecrets(word);
  });
}

export function showCommand(argv: readonly string[]): string {
  return hideSecretArguments(argv).map(shellQuote).join(" ");
}
