import { expect, test } from "vitest";
import { findWorkers, guessRanks } from "../../agent/ranks/guess.ts";
import { namesOf, processTable } from "../support/process-table.ts";

const TREES = {
  "torchrun's workers, and not their loaders": [
    `launcher: python /bin/torchrun train.py
       a: LOCAL_RANK=0 RANK=2 python train.py
         loader: fork python train.py
       b: LOCAL_RANK=1 RANK=3 python train.py`,
    { a: 2, b: 3 },
  ],
  "the workers below DeepSpeed's two launchers": [
    `outer: deepspeed train.py
       inner: python -u -m deepspeed.launcher.launch train.py
         a: LOCAL_RANK=0 RANK=4 python train.py --local_rank=0`,
    { a: 4 },
  ],
  "accelerate's single process, which has no rank": [
    `launcher: accelerate launch train.py
       a: python train.py`,
    { a: 1 },
  ],
  "Lightning's rank 0 beside its copies": [
    `a: python train.py
       b: LOCAL_RANK=1 RANK=3 python train.py`,
    { a: 1, b: 3 },
  ],
  "the children of mp.spawn, without its resource tracker": [
    `main: python train.py
       tracker: python -c multiprocessing.resource_tracker
       a: python -c spawn_main --multiprocessing-fork
       b: python -c spawn_main --multiprocessing-fork`,
    { a: 2, b: 3 },
    [],
  ],
  "a trainer that set LOCAL_RANK for itself, and not its helper": [
    `a: saves=1 python train.py
       helper: LOCAL_RANK=0 python upload.py`,
    { a: 1 },
  ],
  "a script's Python, and not the filter of its output": [
    `script: sh run.sh
       a: fd/1=pipe:1 python train.py
       filter: fd/0=pipe:1 python filter.py`,
    { a: 1 },
    [],
  ],
};

test.for(Object.keys(TREES))("on node 1, the trainers are %s", (title) => {
  const [outline, ranks, workers = Object.keys(ranks)] = TREES[title];
  const tree = processTable(outline).read();
  expect(namesOf(findWorkers(tree))).toEqual(workers);
  const found = guessRanks(tree, [], 1).map(([rank, { name }]) => [name, rank]);
  expect(Object.fromEntries(found)).toEqual(ranks);
});
