# A JobSet of one child Job, which survives an eviction. JobSet makes the pods' headless Service.
# Needs Kubernetes 1.29 or later, and a ReadWriteMany claim named `checkpoints`.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
spec:
  # There is no failurePolicy: the child Job fails only when the agents have given up.
  replicatedJobs:
    - name: workers
      replicas: 1 # with several child Jobs, the agents would need --hosts
      template:
        spec:
          completionMode: Indexed
          completions: 2
          parallelism: 2
          # The agents do the retrying. A plain `backoffLimit: 0` would delete the other pods.
          backoffLimitPerIndex: 0
          podReplacementPolicy: Failed # a pod is replaced only once it has saved and ended
          podFailurePolicy:
            rules:
              - action: Ignore # replaces a pod that was told to stop
                onExitCodes: { operator: In, values: [143] }
              - action: Ignore # or whose machine was lost
                onPodConditions: [{ type: DisruptionTarget, status: "True" }]
          template:
            spec:
              restartPolicy: Never # JobSet's default, OnFailure, can't have a podFailurePolicy
              terminationGracePeriodSeconds: 40 # above the agent's --grace, which is 25 s
              containers:
                - name: train
                  image: trainagent-examples:0.2.0
                  # Not `command:`, which would replace the image's entrypoint, trainagent.
                  args:
                    - --nodes=2 # as `completions`, which a pod can't see
                    - --max-restarts=3
                    - --log-dir=/checkpoints/logs # read it with `trainagent report`
                    - train.py
                    - --checkpoint=/checkpoints/train.pt
                  resources:
                    limits: { nvidia.com/gpu: 1 }
                  volumeMounts:
                    - { name: checkpoints, mountPath: /checkpoints }
                    - { name: shm, mountPath: /dev/shm }
              volumes:
                - name: checkpoints
                  persistentVolumeClaim: { claimName: checkpoints }
                - name: shm # the default, 64 MiB, is too small for NCCL and DataLoaders
                  emptyDir: { medium: Memory, sizeLimit: 8Gi }
