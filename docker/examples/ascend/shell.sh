#!/bin/bash
# One Ascend machine with eight NPUs. This opens a shell, in which you type:
#
#   trainagent doctor
#   trainagent --fault-tolerant --dotenv ascend/single.env sh ascend/finetune.sh
#
# Build the image on your Ascend image, for arm64.
exec docker run -it --rm --user=ma-user --shm-size=32g \
  --device=/dev/davinci{0..7} \
  --device=/dev/{davinci_manager,devmm_svm,hisi_hdc} \
  --volume=/usr/local/Ascend/driver:/usr/local/Ascend/driver:ro \
  --volume=/usr/local/dcmi:/usr/local/dcmi:ro \
  --volume=/usr/local/bin/npu-smi:/usr/local/bin/npu-smi:ro \
  trainagent-examples:0.2.0 bash
