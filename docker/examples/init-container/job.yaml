# A training image that can't be changed: an init container copies trainagent into the pod.
# Build that container from ../../Dockerfile.init. Otherwise this is as ../indexed-job/job.yaml.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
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
  backoffLimitPerIndex: 0
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onExitCodes: { containerName: train, operator: In, values: [143] }
      - action: Ignore
        onPodConditions: [{ type: DisruptionTarget, status: "True" }]
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      terminationGracePeriodSeconds: 40
      initContainers:
        - name: trainagent
          image: trainagent-init:0.2.0
          volumeMounts:
            - { name: trainagent, mountPath: /mnt/trainagent }
      containers:
        - name: train
          image: vendor-image:1.0 # yours, with PyTorch and train.py
          command: [/opt/trainagent/bin/trainagent] # in the place of the image's entrypoint
          args:
            - --nodes=2
            - --max-restarts=3
            - --log-dir=/checkpoints/logs
            - train.py
            - --checkpoint=/checkpoints/train.pt
          resources:
            limits: { nvidia.com/gpu: 1 }
          volumeMounts:
            - { name: trainagent, mountPath: /opt/trainagent, readOnly: true }
            - { name: checkpoints, mountPath: /checkpoints }
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - name: trainagent
          emptyDir: {}
        - name: checkpoints
          persistentVolumeClaim: { claimName: checkpoints }
        - name: shm
          emptyDir: { medium: Memory, sizeLimit: 8Gi }
