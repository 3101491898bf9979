// The cluster has neither Volcano nor Kubeflow. This makes what their controllers would.

const headlessService = (name, selector, more = {}) => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: { name },
  spec: { clusterIP: "None", selector, ...more },
});

function pod(name, labels, template, variables, more) {
  const spec = { ...structuredClone(template.spec), ...more };
  const added = Object.entries(variables).map(([name, value]) => ({ name, value: String(value) }));
  for (const container of spec.containers) container.env = [...(container.env ?? []), ...added];
  return { apiVersion: "v1", kind: "Pod", metadata: { name, labels }, spec };
}

function volcanoJob({ metadata: { name: job }, spec: { plugins, tasks } }) {
  const [task] = tasks;
  const labels = { "volcano.sh/job-name": job };
  const names = Array.from({ length: task.replicas }, (_, index) => `${job}-${task.name}-${index}`);
  const prefix = `VC_${task.name.toUpperCase()}`;
  const publishNotReadyAddresses = plugins.svc.includes("--publish-not-ready-addresses=true");
  const pods = names.map((name, index) => {
    const variables = {
      ...(plugins.env && { VC_TASK_INDEX: index, VK_TASK_INDEX: index }),
      [`${prefix}_HOSTS`]: names.map((peer) => `${peer}.${job}`).join(","),
      [`${prefix}_NUM`]: names.length,
    };
    return pod(name, labels, task.template, variables, { hostname: name, subdomain: job });
  });
  return [headlessService(job, labels, { publishNotReadyAddresses }), ...pods];
}

/** As the training operator 1.8, less the workers' init container that waits for the master's name. */
function pytorchJob({ metadata: { name: job }, spec: { pytorchReplicaSpecs } }) {
  const replicas = ["Master", "Worker"].flatMap((type) => {
    const { replicas: length, template, restartPolicy } = pytorchReplicaSpecs[type];
    return Array.from({ length }, (_, i) => [
      `${job}-${type.toLowerCase()}-${i}`,
      template,
      restartPolicy,
    ]);
  });
  return replicas.flatMap(([name, template, restartPolicy], rank) => {
    const labels = { replica: name };
    const variables = {
      PYTHONUNBUFFERED: 1,
      MASTER_ADDR: replicas[0][0],
      MASTER_PORT: 23456,
      WORLD_SIZE: replicas.length,
      RANK: rank,
      PET_MASTER_ADDR: replicas[0][0],
      PET_MASTER_PORT: 23456,
      PET_NNODES: replicas.length,
      PET_NODE_RANK: rank,
      PET_NPROC_PER_NODE: "auto",
    };
    const created = pod(name, labels, template, variables, { restartPolicy });
    return [headlessService(name, labels), created];
  });
}

const CONTROLLERS = { "batch.volcano.sh/v1alpha1": volcanoJob, "kubeflow.org/v1": pytorchJob };

export const asCoreObjects = (object) => CONTROLLERS[object.apiVersion]?.(object) ?? [object];
