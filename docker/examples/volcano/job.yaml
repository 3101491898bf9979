# Volcano and accelerate: two pods of eight GPUs, with RoCE on the host network.
# It needs a ReadWriteMany claim named `logs`.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: vj-sd
spec:
  schedulerName: volcano
  minAvailable: 2
  plugins:
    env: [] # gives each pod its index
    svc: [--publish-not-ready-addresses=true] # gives the pods their names, ready or not
  maxRetry: 10 # how many evicted pods Volcano replaces
  policies:
    # An eviction for node pressure fails the pod with one of these codes. RestartPod needs Volcano 1.11.
    - { exitCode: 137, action: RestartPod }
    - { exitCode: 143, action: RestartPod }
    # Otherwise the agents have given up. There is no rule for PodEvicted, so that Volcano
    # replaces a deleted pod while the others wait for it.
    - { event: PodFailed, action: TerminateJob }
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          hostNetwork: true
          dnsPolicy: ClusterFirstWithHostNet # or the host's resolver is asked for the pods' names
          terminationGracePeriodSeconds: 40 # above the agent's --grace, which is 25 s
          containers:
            - name: train
              image: trainagent-examples:0.2.0
              # Not `command:`, which would replace the image's entrypoint, trainagent.
              args:
                - --fault-tolerant # restarts in place; also saves and resumes, if the script allows
                - --log-dir=/logs/vj-sd # outlives the pods; read it with `trainagent report`
                - volcano/run.sh
              env:
                - name: POD_NAME # on the host network, HOSTNAME names the machine
                  valueFrom: { fieldRef: { fieldPath: metadata.name } }
                # These three depend on your network.
                - { name: NCCL_IB_HCA, value: mlx5 }
                - { name: NCCL_IB_GID_INDEX, value: "3" }
                - { name: NCCL_IB_TC, value: "128" }
              securityContext:
                capabilities: { add: [IPC_LOCK] } # RDMA pins memory
              resources:
                limits: { nvidia.com/gpu: 8 } # and your RDMA device plugin's resource
              volumeMounts:
                - { name: logs, mountPath: /logs }
                - { name: shm, mountPath: /dev/shm }
          volumes:
            - name: logs
              persistentVolumeClaim: { claimName: logs }
            - name: shm # the default, 64 MiB, is too small for NCCL and DataLoaders
              emptyDir: { medium: Memory, sizeLimit: 8Gi }
