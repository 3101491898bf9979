# The image of all the examples. After building ../Dockerfile, from the repository's root:
#
#   docker build --build-arg TRAINING_IMAGE=my-image -t trainagent-examples:0.2.0 docker/examples
#
# my-image needs PyTorch, and accelerate or DeepSpeed for the examples that use them.
ARG TRAINAGENT_IMAGE=trainagent
ARG TRAINING_IMAGE=pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime

FROM ${TRAINAGENT_IMAGE} AS trainagent

FROM ${TRAINING_IMAGE}
COPY --from=trainagent /trainagent* /usr/local/bin/
ENTRYPOINT ["trainagent"]

WORKDIR /workspace
COPY . .
