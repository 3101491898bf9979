import fs from "node:fs";
import { CORE_SCHEMA, loadAll, mergeTag } from "js-yaml";
import { folder, read } from "../../support/files.ts";
import { asCoreObjects } from "./controllers.ts";
import { example } from "./lab.ts";

export const readExample = (name) =>
  loadAll(read(example(name)), { schema: CORE_SCHEMA.withTags(mergeTag) });

/** A shipped manifest, in which only the image, the volumes and the resources are changed.
 * `claims` is the folder that stands in for its claim. */
export function manifestForLab(name, mounts) {
  const items = readExample(name).flatMap(asCoreObjects);
  const claims = folder();
  fs.chmodSync(claims, 0o777);
  for (const { kind, spec } of items) {
    if (kind !== "Service") adaptPod(spec.template?.spec ?? spec, mounts, claims);
  }
  return { manifest: { apiVersion: "v1", kind: "List", items }, claims };
}

function adaptPod({ containers: [container], initContainers = [], volumes }, mounts, claims) {
  for (const each of [container, ...initContainers]) {
    each.image = `localhost/${each.image}`;
    each.imagePullPolicy = "Never";
  }
  delete container.resources;

  for (const volume of volumes.filter((volume) => volume.persistentVolumeClaim)) {
    delete volume.persistentVolumeClaim;
    volume.hostPath = { path: claims };
  }
  for (const [index, { source, target }] of mounts.entries()) {
    const name = `lab-${index}`;
    volumes.push({ name, hostPath: { path: source } });
    container.volumeMounts.push({ name, mountPath: target, readOnly: true });
  }
}
