# Kubeflow Trainer v2: a runtime that the platform's team installs once, and a job that uses it.
# Needs Kubernetes 1.29 or later, and a ReadWriteMany claim named `checkpoints`.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: trainagent
  labels: { trainer.kubeflow.org/framework: torch }
spec:
  mlPolicy:
    numNodes: 1
    torch: {} # tells each pod its place, in torchrun's PET_ variables
  template:
    spec:
      replicatedJobs:
        - name: node # Trainer insists on this name, and on the label
          template:
            metadata:
              labels: { trainer.kubeflow.org/trainjob-ancestor-step: trainer }
            spec:
              # The agents do the retrying. A plain `backoffLimit: 0` would delete the other pods.
              completionMode: Indexed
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
                  restartPolicy: Never # the default, OnFailure, can't have a podFailurePolicy
                  terminationGracePeriodSeconds: 40 # above the agent's --grace, which is 25 s
                  containers:
                    - name: node # this name too
                      image: trainagent-examples:0.2.0
                      volumeMounts:
                        - { name: checkpoints, mountPath: /checkpoints }
                        - { name: shm, mountPath: /dev/shm }
                  volumes:
                    - name: checkpoints
                      persistentVolumeClaim: { claimName: checkpoints }
                    - name: shm # the default, 64 MiB, is too small for NCCL and DataLoaders
                      emptyDir: { medium: Memory, sizeLimit: 8Gi }
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
spec:
  runtimeRef: { kind: TrainingRuntime, name: trainagent }
  trainer:
    numNodes: 2
    # Not `command:`, which would replace the image's entrypoint, trainagent.
    args:
      - --max-restarts=3
      - --log-dir=/checkpoints/logs # outlives the pods; read it with `trainagent report`
      - train.py
      - --checkpoint=/checkpoints/train.pt
    resourcesPerNode:
      limits: { nvidia.com/gpu: 1 }
