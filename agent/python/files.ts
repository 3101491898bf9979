// The hook's source, which the agent writes into a folder that comes first on PYTHONPATH.
import init from "./_trainagent/__init__.py?raw";
import collectives from "./_trainagent/collectives.py?raw";
import connection from "./_trainagent/connection.py?raw";
import launch from "./_trainagent/launch.py?raw";
import native from "./_trainagent/native.py?raw";
import reporter from "./_trainagent/reporter.py?raw";
import sampler from "./_trainagent/sampler.py?raw";
import saves from "./_trainagent/saves.py?raw";
import stack from "./_trainagent/stack.py?raw";
import checkpoints from "./_trainagent/trainers/__init__.py?raw";
import checkpointsAgent from "./_trainagent/trainers/agent.py?raw";
import checkpointFiles from "./_trainagent/trainers/files.py?raw";
import lightning from "./_trainagent/trainers/lightning.py?raw";
import resume from "./_trainagent/trainers/resume.py?raw";
import savePoints from "./_trainagent/trainers/stop.py?raw";
import transformers from "./_trainagent/trainers/transformers.py?raw";
import sitecustomize from "./sitecustomize.py?raw";

export const HOOK_FOLDER = ".trainagent-hook";

export const HOOK_PACKAGES = ["_trainagent", "_trainagent/trainers"];

/** sitecustomize comes last, so that a hook that is only partly written is never loaded. */
export const HOOK_FILES: Readonly<Record<string, string>> = {
  "_trainagent/__init__.py": init,
  "_trainagent/trainers/__init__.py": checkpoints,
  "_trainagent/trainers/agent.py": checkpointsAgent,
  "_trainagent/trainers/files.py": checkpointFiles,
  "_trainagent/trainers/lightning.py": lightning,
  "_trainagent/trainers/resume.py": resume,
  "_trainagent/trainers/stop.py": savePoints,
  "_trainagent/trainers/transformers.py": transformers,
  "_trainagent/collectives.py": collectives,
  "_trainagent/connection.py": connection,
  "_trainagent/launch.py": launch,
  "_trainagent/native.py": native,
  "_trainagent/reporter.py": reporter,
  "_trainagent/sampler.py": sampler,
  "_trainagent/saves.py": saves,
  "_trainagent/stack.py": stack,
  "sitecustomize.py": sitecustomize,
};

/** Within the hook's folder. It comes first on PATH, and holds a shim for each installed launcher. */
export const SHIM_FOLDER = "bin";

/** Brings the hook back where a script has replaced PYTHONPATH, and runs the real launcher. */
export const SHIM = `#!/bin/sh
shims=\${0%/*} rest=$PATH: PATH=
while [ -n "$rest" ]; do
  [ "\${rest%%:*}" -ef "$shims" ] || PATH=$PATH:\${rest%%:*}
  rest=\${rest#*:}
done
PATH=\${PATH#:}
case :$PYTHONPATH: in
  *:"\${shims%/*}":*) ;;
  *) export TRAINAGENT_PYTHONPATH="$PYTHONPATH" PYTHONPATH="\${shims%/*}\${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
exec "\${0##*/}" "$@"
`;
