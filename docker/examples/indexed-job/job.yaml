# An Indexed Job that survives an eviction, with no operator. Needs Kubernetes 1.29 or later, and a
# ReadWriteMany claim named `checkpoints`.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true # or a pod has no name until it is ready
  selector: { job-name: train }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # The agents do the retrying. A plain `backoffLimit: 0` would delete the other pods, logs and all.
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
      subdomain: train # the Service; without it the pods have no names
      restartPolicy: Never
      terminationGracePeriodSeconds: 40 # above the agent's --grace, which is 25 s
      securityContext: { runAsUser: 1000, fsGroup: 1000 }
      containers:
        - name: train
          image: trainagent-examples:0.2.0
          # Not `command:`, which would replace the image's entrypoint, trainagent.
          args:
            - --nodes=2 # as `completions`, which a pod can't see
            - --max-restarts=3
            - --log-dir=/checkpoints/logs # outlives the pods; read it with `trainagent report`
            - train.py
            - --checkpoint=/checkpoints/train.pt
          env:
            - { name: USER, value: trainer } # PyTorch wants a name for user 1000
          securityContext: { readOnlyRootFilesystem: true }
          resources:
            limits: { nvidia.com/gpu: 1 }
          volumeMounts:
            - { name: checkpoints, mountPath: /checkpoints }
            - { name: tmp, mountPath: /tmp }
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - name: checkpoints
          persistentVolumeClaim: { claimName: checkpoints }
        - name: tmp # Python needs one
          emptyDir: {}
        - name: shm # the default, 64 MiB, is too small for NCCL and DataLoaders
          emptyDir: { medium: Memory, sizeLimit: 8Gi }
