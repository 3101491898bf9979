# Two nodes on one machine, on CPU:  docker compose -f docker/examples/compose/compose.yaml up
services:
  node-0: &node
    image: trainagent-examples:0.2.0
    hostname: node-0 # a node's rank is its place in --hosts
    # In Compose `command:` gives the arguments; it is `entrypoint:` that would replace trainagent.
    command: ["--hosts=node-0,node-1", --fault-tolerant, --log-dir=/logs, train.py]
    volumes: [logs:/logs]
    shm_size: 2g # the default, 64 MiB, is too small for DataLoaders
    stop_grace_period: 40s # above the agent's --grace, which is 25 s
  node-1:
    <<: *node
    hostname: node-1
volumes:
  logs:
