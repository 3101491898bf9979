#!/usr/bin/env bash
# Builds the shipped Dockerfiles with no network, on stand-ins for the images that they would pull.
source "$(dirname "$0")/common.sh"
PROJECT=$(realpath "$HERE/../../..")

buildah() { unshare --net "$HERE/engine.sh" buildah "$@"; }
build() { buildah build --quiet --pull-never --tag "$@" >/dev/null; }

buildah rm --all >/dev/null
buildah rmi --all --force >/dev/null

for stage in pause node training; do
  build "$stage" --layers --target "$stage" --file "$HERE/config/Containerfile" \
    --build-context "lab=$LAB" --build-context host=/usr/bin \
    --build-context "npm=$(dirname "$(realpath "$(command -v npm)")")/.." "$HERE/config"
done

# `npm ci` finds its packages in the cache that installing this checkout has filled.
build trainagent --build-arg NODE_IMAGE=localhost/node --file "$PROJECT/docker/Dockerfile" \
  --build-arg "NPM_CONFIG_REGISTRY=$(npm config get registry)" \
  --volume "$(npm config get cache):/npm-cache:O" "$PROJECT"
build trainagent-examples:0.2.0 --build-arg TRAINING_IMAGE=localhost/training "$PROJECT/docker/examples"

build trainagent-init:0.2.0 --build-arg BASE_IMAGE=localhost/pause \
  --file "$PROJECT/docker/Dockerfile.init" "$PROJECT/docker"
build vendor-image:1.0 --target vendor --file "$HERE/config/Containerfile" \
  --build-context "lab=$LAB" --build-context host=/usr/bin \
  --build-context "examples=$PROJECT/docker/examples" "$HERE/config"

# buildah leaves the source of a `COPY --from` mounted.
buildah rm --all >/dev/null
