# A Kubeflow PyTorchJob on CPU. The operator tells each pod its place, so the script is all it takes.
# It needs a ReadWriteMany claim named `logs`.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: torchrun-cpu
spec:
  runPolicy:
    backoffLimit: 3 # restarts of containers, summed over all pods
    cleanPodPolicy: Running # or the kubelet goes on restarting the containers of a failed job
  pytorchReplicaSpecs:
    Master: &replica
      replicas: 1
      restartPolicy: OnFailure # ExitCode ignores backoffLimit, and repeats a failed check for ever
      template:
        spec:
          terminationGracePeriodSeconds: 40 # above the agent's --grace, which is 25 s
          containers:
            - name: pytorch # the operator insists on this name
              image: trainagent-examples:0.2.0
              # Not `command:`, which would replace the image's entrypoint, trainagent.
              args:
                - --fault-tolerant # restarts in place; also saves and resumes, if the script allows
                - --log-dir=/logs/torchrun-cpu # outlives the pods; read it with `trainagent report`
                - train.py
              volumeMounts:
                - { name: logs, mountPath: /logs }
                - { name: shm, mountPath: /dev/shm }
          volumes:
            - name: logs
              persistentVolumeClaim: { claimName: logs }
            - name: shm # the default, 64 MiB, is too small for DataLoaders
              emptyDir: { medium: Memory, sizeLimit: 2Gi }
    Worker:
      <<: *replica
      replicas: 1
