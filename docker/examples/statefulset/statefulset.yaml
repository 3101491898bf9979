# A StatefulSet and DeepSpeed: three pods, without ssh and without a hand-written hostfile.
# It needs a ReadWriteMany claim named `logs`.
apiVersion: v1
kind: Service
metadata:
  name: bert-training
spec:
  clusterIP: None
  publishNotReadyAddresses: true # or a pod has no name until it is ready
  selector: { app: bert-training }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: bert-training
spec:
  serviceName: bert-training
  replicas: 3
  podManagementPolicy: Parallel # or each pod is created only once the one before it is ready
  selector:
    matchLabels: { app: bert-training }
  template:
    metadata:
      labels: { app: bert-training }
    spec:
      terminationGracePeriodSeconds: 40 # above the agent's --grace, which is 25 s
      containers:
        - name: train
          image: trainagent-examples:0.2.0
          # Not `command:`, which would replace the image's entrypoint, trainagent.
          args:
            - --nodes=3 # as `replicas`, which a pod can't see
            - --hold # a StatefulSet restarts a container that exits, even with 0
            - --hold-on-failure # or it would train again and again after the last restart
            - --fault-tolerant # restarts in place; also saves and resumes, if the script allows
            - --log-dir=/logs/bert-training # outlives the pods; read it with `trainagent report`
            - deepspeed
            - train_deepspeed.py
            - --deepspeed
            - --deepspeed_config=statefulset/ds_config.json
          env:
            - name: POD_NAME # gives the rank also on the host network, where HOSTNAME does not
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          resources:
            limits: { nvidia.com/gpu: 1 }
          volumeMounts:
            - { name: logs, mountPath: /logs }
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - name: logs
          persistentVolumeClaim: { claimName: logs }
        - name: shm # the default, 64 MiB, is too small for NCCL and DataLoaders
          emptyDir: { medium: Memory, sizeLimit: 8Gi }
